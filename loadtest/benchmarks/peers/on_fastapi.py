"""FastAPI with no validation and no thread pool."""

from fastapi import FastAPI, Request, Response

from loadtest.benchmarks.peers.plain_model import PlainModel

app = FastAPI()
model = PlainModel()


@app.post("/v1/rank")
async def rank(request: Request) -> Response:
    return Response(model.rank(await request.body()), media_type="application/json")


@app.get("/health/ready")
async def ready() -> None:
    pass
