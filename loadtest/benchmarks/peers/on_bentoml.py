"""BentoML with a mounted route, which spares it pydantic's parsing and the thread pool."""

import bentoml
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from loadtest.benchmarks.peers.plain_model import PlainModel


async def rank(request: Request) -> Response:
    answer = bentoml.get_current_service().model.rank(await request.body())
    return Response(answer, media_type="application/json")


@bentoml.asgi_app(Starlette(routes=[Route("/rank", rank, methods=["POST"])]), path="/v1")
@bentoml.service(workers=1, metrics={"enabled": False}, logging={"access": {"enabled": False}})
class Ranker:
    def __init__(self) -> None:
        self.model = PlainModel()
