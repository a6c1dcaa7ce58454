"""MLServer with a custom endpoint, which spares it the V2 protocol's parsing and validation."""

from fastapi import Request, Response
from mlserver import MLModel
from mlserver.handlers import custom_handler

from loadtest.benchmarks.peers.plain_model import PlainModel


class Ranker(MLModel):
    async def load(self) -> bool:
        self._model = PlainModel()
        return True

    @custom_handler(rest_path="/v1/rank")
    async def rank(self, request: Request) -> Response:
        return Response(self._model.rank(await request.body()), media_type="application/json")
