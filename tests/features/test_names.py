import pytest

from widerank.errors import RequestError
from widerank.features.names import Names
from widerank.features.spec import Spec


@pytest.mark.parametrize(
    ("sent", "hint"),
    [
        ("user_id", "this model calls that id 'memberId'"),
        ("userId", "this model calls that id 'memberId'"),
        ("Item ID", "this model calls that id 'jobId'"),
        ("serchId", "did you mean 'searchId'"),
    ],
)
def test_a_usual_name_of_an_id_gets_the_models_own(sent, hint):
    spec = Spec((), "click", "memberId", "jobId", left_out={"searchId": "it names a list"})
    with pytest.raises(RequestError, match=hint):
        Names(spec.names(), spec=spec).require(sent)
