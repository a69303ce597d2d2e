"""GET /v1/models."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from stenofarm.api.auth import MayName, TheFarm
from stenofarm.api.openai.options import DEFAULT_ALIAS
from stenofarm.errors import FarmError
from stenofarm.models import fleet

router = APIRouter(prefix="/v1/models", tags=["OpenAI"])


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    # Their schema requires a date, and a checkpoint has none.
    created: int = 0
    owned_by: str = "stenofarm"


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


@router.get("")
def list_models(farm: TheFarm, may_name: MayName) -> ModelList:
    """The default model, under both its names, and those being served that the caller may name."""
    with farm.database.transaction() as session:
        names = [
            DEFAULT_ALIAS,
            fleet.default_model(session),
            *(w.model for w in fleet.model_workers(session) if may_name(w.model)),
        ]
    return ModelList(data=[Model(id=name) for name in dict.fromkeys(names)])


@router.get("/{model:path}")
def get_model(farm: TheFarm, may_name: MayName, model: str) -> Model:
    for served in list_models(farm, may_name).data:
        if served.id == model:
            return served
    message = f"No worker serves {model[:100]!r}. GET /v1/models lists the models."
    raise FarmError("not_found", message)
