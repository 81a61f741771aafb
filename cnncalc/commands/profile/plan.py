"""What a profile is asked to do, settled from the options, the baseline and `[tool.cnncalc]`, in that order."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

from cnncalc.commands.budgets import read_limits
from cnncalc.commands.config import load_config
from cnncalc.commands.profile.baseline import Baseline
from cnncalc.commands.profile.settings import DEFAULT_MODELS, STEP_OPTIONS, read_options
from cnncalc.common.units import parse_percent
from cnncalc.errors import Error
from cnncalc.resolve import ArgsLike, InputLike, ModelLike, read_input_request, resolve_all
from cnncalc.spec.cli_values import read_value
from cnncalc.spec.values import show


class Plan:
    """Every fault of the input shows here, before torch is imported."""

    def __init__(self, models: list[ModelLike], input: InputLike, args: ArgsLike, given: Mapping[str, Any]) -> None:
        config = load_config()
        self.options = read_options(given)
        if self.options.keys() & set(STEP_OPTIONS):
            self.options.setdefault("train_step", True)
        self.limits = read_limits({key: given[key] for key in ("max_latency", "max_memory")}, config)
        slowdown = given["max_slowdown"]
        self.max_slowdown = parse_percent(config.get("max_slowdown", "5%") if slowdown is None else slowdown)
        self.baseline = None if given["baseline"] is None else Baseline(given["baseline"])
        self.input_is_stated = bool(input)
        models = models or [model.request for model in config.get("models", [])]
        if self.baseline:
            self.options = self.baseline.fill(self.options)
            stored = self.baseline.request
            models = models or stored["models"]
            input, args = input or stored["input"] or None, args or stored["args"]
            if not models:
                raise Error(f"the baseline {self.baseline.path} was taken from Python objects", "name the models")
        elif slowdown is not None:
            raise Error("--max-slowdown needs a baseline to compare with", "add --baseline FILE.json")
        models = models or list(DEFAULT_MODELS)
        self.models = resolve_all(models, input, args)
        for model in self.models:
            model.graph()
        name, count = Counter(model.name for model in self.models).most_common(1)[0]
        if count > 1:
            raise Error(f"two models are named {name}, and rows go by name", "give each spec a name: of its own")
        names = [os.fspath(model) for model in models if isinstance(model, str | os.PathLike) and model != "-"]
        self.request = {
            "models": names if len(names) == len(models) else None,
            "input": [f"{name or ''}={show(shape)}".lstrip("=") for name, shape in read_input_request(input).items()],
            "args": {key: show(read_value(value)) for key, value in (args or {}).items()},
        }
