"""A task's ordered stages and subgoals, as a vision-language model proposes them and a user edits them."""

import base64
import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import yaml
from jaxtyping import Int
from pydantic import BaseModel, Field, NonNegativeInt, StringConstraints, ValidationError, model_validator

from fdjax.config.loading import describe
from fdjax.config.yaml_files import read_yaml
from fdjax.errors import UserError
from fdjax.progress.endpoint import Endpoint, excerpt
from fdjax.storage.files import write_text

MAX_STAGES = 8

_ATTEMPTS = 3
_PREAMBLE = """\
# Model-labelled: a vision-language model proposed these stages. Check them against the video, and edit them.
# A stage's subgoal is reached at `frame` of the successful `episode`. The last stage runs to the end.
"""
_QUESTION = (
    "These {count} pictures show, in order, a robot that succeeds at the task: {task}\n"
    "Split the task into 2 to {most} stages, in order. For each stage, give a short name, the subgoal that "
    "ends it, and the number of the first picture in which that subgoal is reached. The numbers must "
    'increase. Answer with JSON only: {{"stages": [{{"name": "...", "subgoal": "...", "picture": 3}}, ...]}}'
)

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=300)]


class _Part(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    pass


class Stage(_Part, frozen=True):
    name: _Text
    subgoal: _Text
    frame: NonNegativeInt


class TaskStages(_Part, frozen=True):
    task: str
    episode: NonNegativeInt
    stages: list[Stage] = Field(min_length=1)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if any(later.frame <= earlier.frame for earlier, later in pairwise(self.stages)):
            raise ValueError("each stage must end later than the one before")
        if len({stage.name for stage in self.stages}) < len(self.stages):
            raise ValueError("each stage needs a name of its own")
        return self

    def stages_at(self, frames: Int[np.ndarray, "tick"], length: int) -> Int[np.ndarray, "tick"]:
        """The stages, numbered from 0, of some frames of the plan's episode, which has `length`."""
        stages = np.searchsorted([stage.frame for stage in self.stages[:-1]], frames)
        if self.stages[-1].frame >= length or len(np.unique(stages)) < len(self.stages):
            raise UserError(
                f"A stage of {self.task!r} ends after the {length} frames of episode {self.episode}, or "
                "lasts less than one step of the model. Correct its frame in the proposal."
            )
        return stages


class Proposal(_Part, frozen=True):
    labels: str = "model-labelled"
    model: str = ""
    dataset: str
    tasks: list[TaskStages]

    @model_validator(mode="after")
    def _one_plan_a_task(self) -> Self:
        if len({plan.task.strip() for plan in self.tasks}) < len(self.tasks):
            raise ValueError("a task is listed twice")
        return self

    def plan(self, task: str) -> TaskStages:
        for plan in self.tasks:
            if plan.task.strip() == task.strip():
                return plan
        raise UserError(f"The proposal lacks the task {task!r}. Add it, or leave it out with --episodes.")


def write_proposal(path: Path, proposal: Proposal) -> None:
    write_text(path, _PREAMBLE + yaml.safe_dump(proposal.model_dump(), sort_keys=False, allow_unicode=True))


def read_proposal(path: Path, dataset: str) -> Proposal:
    try:
        proposal = Proposal.model_validate(read_yaml(path))
    except ValidationError as error:
        raise UserError(f"{path} is not a valid proposal: {describe(error)}. Correct it.") from None
    if proposal.dataset != dataset:
        raise UserError(
            f"The episodes and frames in {path} are those of the dataset {proposal.dataset}, not {dataset}. "
            "Propose again or, if it is the same data, correct `dataset` there."
        )
    return proposal


class _Step(BaseModel, json_schema_extra={"additionalProperties": False}):
    name: str
    subgoal: str
    picture: int


class _Answer(BaseModel, json_schema_extra={"additionalProperties": False}):
    stages: list[_Step] = Field(min_length=2, max_length=MAX_STAGES)


def ask_for_plan(endpoint: Endpoint, task: str, episode: int, pictures: Mapping[int, bytes]) -> TaskStages:
    """From JPEG pictures of a success, by frame. A bad answer goes back to the model with its fault."""
    content: list[dict[str, Any]] = []
    for number, picture in enumerate(pictures.values(), start=1):
        address = f"data:image/jpeg;base64,{base64.b64encode(picture).decode()}"
        content += [
            {"type": "text", "text": f"Picture {number}:"},
            {"type": "image_url", "image_url": {"url": address}},
        ]
    question = _QUESTION.format(count=len(pictures), task=task, most=min(MAX_STAGES, len(pictures) - 1))
    messages: list[dict[str, Any]] = [
        {"role": "user", "content": [*content, {"type": "text", "text": question}]}
    ]
    for _ in range(_ATTEMPTS):
        reply = endpoint.reply(messages, _Answer.model_json_schema())
        try:
            return TaskStages(task=task, episode=episode, stages=_stages(reply, list(pictures)))
        except ValueError as error:
            fault = describe(error) if isinstance(error, ValidationError) else str(error)
        messages += [
            {"role": "assistant", "content": reply},
            {
                "role": "user",
                "content": f"That answer cannot be used: {fault}. Answer again, with JSON only.",
            },
        ]
    raise UserError(
        f"{endpoint.model} gave no usable stages for {task!r} in {_ATTEMPTS} tries. Its last answer was "
        f"{excerpt(reply)}, where {fault}. Try a larger model, or write the proposal yourself."
    )


def _stages(reply: str, frames: Sequence[int]) -> list[Stage]:
    """Models think aloud before their JSON, and put it in a code block."""
    reply = reply.rpartition("</think>")[2]
    try:
        answer, _ = json.JSONDecoder().raw_decode(reply, reply.index("{"))
    except (ValueError, RecursionError):
        raise ValueError("there is no whole JSON object") from None
    steps = _Answer.model_validate(answer).stages
    if not all(1 <= step.picture <= len(frames) for step in steps):
        raise ValueError(f"the pictures are numbered from 1 to {len(frames)}")
    names = [step.name.strip() for step in steps]
    if len(set(names)) < len(names):
        names = [f"{number}. {name}" for number, name in enumerate(names, start=1)]
    return [
        Stage(name=name, subgoal=step.subgoal, frame=frames[step.picture - 1])
        for name, step in zip(names, steps, strict=True)
    ]
