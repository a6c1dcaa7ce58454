"""A category: one value out of a vocabulary."""

from collections.abc import Sequence

from widerank.features.kinds.codec import Codec
from widerank.features.spec import FIRST_KNOWN, Codes, Feature
from widerank.features.values import Value, id_token, token
from widerank.features.vocabulary import Vocabulary


class CategoryCodec(Codec):
    has_vocabulary = True
    is_string = True

    def __init__(self, feature: Feature, vocabulary: Vocabulary, is_id: bool) -> None:
        super().__init__(feature, vocabulary, is_id)
        self.size = vocabulary.size
        self._tokenise = id_token if is_id else token
        if not self.is_list:
            self.known = vocabulary.recent

    @classmethod
    def parse(cls, feature: Feature, value: object) -> object:
        return token(value)

    def one(self, value: object) -> int | list[int]:
        return self.vocabulary.code(value, self._tokenise)

    def many(self, values: Sequence[object]) -> Codes:
        return self.vocabulary.codes(values, self._tokenise)[:, None]

    def decode(self, codes: Sequence[int]) -> Value:
        return self._describe(codes[0])

    def summary(self, distinct: int) -> list[str]:
        kept = self.size - FIRST_KNOWN
        return [] if kept == distinct else [f"{kept:,} kept"]

    def _describe(self, code: int) -> str:
        return self.vocabulary.tokens[code - FIRST_KNOWN]
