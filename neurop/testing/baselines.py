"""What a baseline's JSON holds. A field with a default is one that format 1 lacks."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from neurop.testing.store import GateError, corrupt

FORMAT = 2

Number = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Versioned(BaseModel):
    model_config = ConfigDict(strict=True)

    format: int


class Baseline(_Versioned):
    gate: str
    test: str
    file: str | None = None
    accepted: dict[str, Number] = {}
    environment: dict[str, Any]

    @classmethod
    def parse(cls, data: bytes, path: Path) -> Self:
        try:
            if (version := _Versioned.model_validate_json(data).format) > FORMAT:
                summary = f"{path.name} has format {version}, newer than {FORMAT}; upgrade neurop"
                raise GateError("newer format", summary, acceptable=False)
            return cls.model_validate_json(data)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "its content"
            raise corrupt(path, f"{place}: {first['msg']}") from None


class AccuracyBaseline(Baseline):
    settings: dict[str, Any]
    seeds: list[int]
    metrics: dict[str, list[Number]]

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.metrics or any(len(errors) != len(self.seeds) for errors in self.metrics.values()):
            raise ValueError("it does not hold each metric for each seed")
        return self


class TimingBaseline(Baseline):
    arguments: list[str]
    workload: dict[str, str] | None = None
    values: str | None = None
    program: str | None
    donated: list[int]
    code: str | None = None
    drift: Number = 1.0
    measured: dict[str, Number]
