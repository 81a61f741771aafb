"""Runs a module once, and writes each call that it makes into a graph."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as torch_module
from torch.utils._python_dispatch import TorchDispatchMode

from cnncalc.errors import Error, LimitError
from cnncalc.graph.network import Tensor
from cnncalc.graph.op import apply
from cnncalc.graph.ops.activation import Identity
from cnncalc.readers.pytorch import rules
from cnncalc.readers.pytorch.calls import CallKey, Follower, left_untouched
from cnncalc.readers.pytorch.inputs import Request, make_input, named_outputs, signature_of
from cnncalc.readers.pytorch.instances import aside
from cnncalc.readers.pytorch.names import Visit
from cnncalc.readers.pytorch.rules.stock import SHORTCUTS, Shortcut
from cnncalc.readers.pytorch.rules.table import Handling, Unfit
from cnncalc.readers.pytorch.shadows import META, Shadows, blank, tensors_in
from cnncalc.readers.pytorch.tape import Call, NeedsValues, RecordedGraph, Tape, type_of

_NO_RESULT = object()


class Recorder(Follower, Tape):
    """A rule gets it as `call`, reads its operands from it, adds nodes, and ends with `give` or `keep`."""

    def __init__(self, graph: RecordedGraph, modules: dict[nn.Module, list[str]], training: bool) -> None:
        Follower.__init__(self, modules)
        Tape.__init__(self, graph, modules)
        self.has_values = graph.ran_on_values
        self.is_training = training
        self.shadows = Shadows()
        self.shortcuts = {} if self.has_values else SHORTCUTS
        self.missed_values = False  # even if the module's code caught the exception
        self.is_busy = False
        self.escaped: list[Tensor] = []  # into NumPy, where nothing can be followed
        self.has_global_hooks = bool(torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)
        # The call in hand.
        self.handling: Handling
        self.func: Any
        self.args: Sequence[Any]
        self.kwargs: dict[str, Any]
        self.result: Any
        self.results: Sequence[Tensor | None]

    def call_module(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        caller, path = self.visit, self.path
        paths, state = self.modules[module], vars(module)
        kind: Any = type(module)
        if paths[0] or len(self.visits) > 1:
            self.visit = Visit(paths, kind.__name__, caller)
            self.visits.append(self.visit)
        self.path = paths[0]
        try:
            is_plain = not (state["_forward_hooks"] or state["_forward_pre_hooks"] or self.has_global_hooks)
            if is_plain and (shortcut := self.shortcuts.get(kind)) and len(args) == 1 and "forward" not in state:
                with torch._C.DisableTorchFunction():
                    if (result := self._take(shortcut, state, args[0])) is not None:
                        return result
            whole = rules.for_module(kind)
            key = whole and self.key(whole.handling.name)
            if not is_plain:
                return module._call_impl(*args, **kwargs)  # type: ignore[no-untyped-call]
            if whole and key and "forward" not in state:
                with torch._C.DisableTorchFunction():
                    if whole.applies(module, args, kwargs):
                        return self._record(key, whole.handling, kind.forward, (module, *args), kwargs)
            return module.forward(*args, **kwargs)
        finally:
            self.visit, self.path = caller, path

    def _take(self, shortcut: Shortcut, state: dict[str, Any], input: torch.Tensor) -> torch.Tensor | None:
        """None, with nothing recorded, wherever the case is not the usual one."""
        value = self.find(input)
        if value is None or (source := value.tensor) is None or value.writes or value.is_detached:
            return None
        if source.type[1:] != ("NCSS", "float32") or not (input.is_meta and torch.is_grad_enabled()):
            return None
        try:
            op, held = shortcut.read(state) or (None, ())
            if op is None or self.is_constant(input):
                return None
            facts = apply(op, (source.type,))
        except (Error, TypeError):
            return None
        weights = []
        for wanted, tensor in zip(facts.weights, held):
            if id(tensor) not in self.stored or (weight := self.weight(tensor)).shape != wanted.shape:
                return None
            weights.append(weight)
        self.is_detached = False
        node = self.add(op, (source,), weights)
        self.graph.calls[self.key(shortcut.function)] = Call((node,), node.outputs)
        if state.get("inplace"):
            self.mark_in_place(node)
            self.overwrite(input, node.outputs[0])
            return input
        result = blank(facts.outputs[0].shape, torch.float32, input)
        self.bind(result, node.outputs[0])
        return result

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handling = rules.for_function(func)
        if handling is None:
            return func(*args, **kwargs) if kwargs else func(*args)
        if handling.body:
            with self:
                return handling.body(*args, **(kwargs or {}))
        return self._record(self.key(handling.name), handling, func, args, kwargs or {})

    def _record(self, key: CallKey, handling: Handling, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.handling, self.func, self.args, self.kwargs = handling, func, args, kwargs
        self.result, self.results, self.is_busy = _NO_RESULT, (), True
        self.is_detached = not torch.is_grad_enabled() and _user_stopped_gradients()
        nodes = self.graph.nodes
        start = len(nodes)
        try:
            result = self._apply(handling, args, kwargs)
        except Exception as problem:
            self.missed_values |= not self.has_values and needs_values(problem)
            raise
        finally:
            self.is_busy = False
        if len(nodes) > start:
            self.graph.calls[key] = Call(nodes[start:], self.results)
        return result

    def _apply(self, handling: Handling, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if handling.is_free and self._reads_only_constants():
            return rules.constant(self)
        start = len(self.graph.nodes)
        try:
            if "out" in kwargs and kwargs["out"] is not None:
                return self._apply_into(kwargs["out"])
            return handling.rule(self, *args, **kwargs)
        except LimitError:
            raise
        except (Unfit, Error, TypeError) as problem:
            # PyTorch has the last word on whether a call is valid.
            try:
                self.run()
            except Exception as refusal:
                raise (problem if isinstance(problem, Error) and not needs_values(refusal) else refusal) from None
        if not self.undo(start):
            raise Error(f"cannot follow a call of {handling.name}")
        return rules.unknown(self)

    def _apply_into(self, out: torch.Tensor) -> Any:
        if not isinstance(out, torch.Tensor):
            raise Unfit
        self.kwargs = {key: value for key, value in self.kwargs.items() if key != "out"}
        result = self.handling.rule(self, *self.args, **self.kwargs)
        if not self.has_values:
            self.shadows.forget_values(out)
        with torch.no_grad():
            out = out.resize_(result.shape).copy_(result) if self.has_values else out
        self.overwrite(out, self.read(result))
        return out if out.shape == result.shape else result

    def _reads_only_constants(self) -> bool:
        if self.args and self.find(self.args[0]) and not self.is_constant(self.args[0]):
            return False  # the usual case, at half the cost
        return all(map(self.is_constant, tensors_in((self.args, self.kwargs))))

    @property
    def name(self) -> str:
        """The function's, the same whether it works in place or not."""
        return self.handling.plain_name

    @property
    def target(self) -> torch.Tensor | None:
        """The tensor that the call writes over."""
        if self.handling.is_in_place or self.kwargs.get("inplace"):
            found = self.args[0] if self.args else next(iter(self.kwargs.values()))
            return found if isinstance(found, torch.Tensor) else None
        return None

    def run(self, is_pure: bool = False) -> Any:
        """What PyTorch returns for the call."""
        if self.result is _NO_RESULT:
            if self.has_values:
                with torch.no_grad():
                    self.result = self.func(*self.args, **self.kwargs)
            else:
                target = self.target
                result = self.shadows.run(self.func, self.args, self.kwargs, is_pure and target is None, target)
                self.result = target if target is not None and isinstance(result, torch.Tensor) else result
        return self.result

    def run_view(self, source: torch.Tensor) -> Any:
        """Quicker than `run`, for a call whose only tensor is `source`."""
        if source.is_meta and self.result is _NO_RESULT and not (source.requires_grad or self.has_values):
            self.result = self.func(*self.args, **self.kwargs)
        return self.run()

    def shadow(self, held: torch.Tensor) -> torch.Tensor:
        return held if self.has_values else self.shadows.of(held)

    def _computes(self, first: torch.Tensor) -> bool:
        if self.has_values or self.result is not _NO_RESULT:
            return True
        return not first.is_meta and not any(self.shadow(held).is_meta for held in tensors_in((self.args, self.kwargs)))

    def give(self, tensor: Tensor, first: torch.Tensor, keeps_layout: bool = True) -> torch.Tensor:
        """The call's result, made from the shape that the graph has for it. `first` is the main operand."""
        target = self.target
        result: torch.Tensor
        if self._computes(first):
            result = self.run()
        elif target is None:
            dtype = getattr(torch, tensor.type.dtype)
            result = blank(tensor.type.shape, dtype, first if keeps_layout else None)
        else:
            result = target
            self.shadows.forget_values(target)
        if result.shape != tensor.type.shape:
            raise Error(f"{self.name} gives {type_of(result)}, where {tensor.type} was expected")
        self.results = (tensor,)
        if target is None:
            self.bind(result, tensor)
        else:
            self.mark_in_place(self.producer(tensor))
            self.overwrite(target, tensor)
        return result

    def give_all(self, tensors: Sequence[Tensor | None], first: torch.Tensor) -> Any:
        """For a call that returns a tuple."""
        results = self.run() if self._computes(first) else None
        if results is None:
            results = tuple(
                found and blank(found.type.shape, getattr(torch, found.type.dtype), None) for found in tensors
            )
        for result, tensor in zip(results, tensors):
            if tensor:
                self.bind(result, tensor)
        self.results = [tensor for tensor in tensors if tensor]
        return results

    def keep(self, tensors: Sequence[Tensor | None], view_of: torch.Tensor | None = None) -> Any:
        """The result of `run`, each of whose tensors is one of `tensors`."""
        result, target = self.run(), self.target
        self.results = tensors
        if target is not None and len(tensors) == 1 and (tensor := tensors[0]):
            if view_of is None:
                self.mark_in_place(self.producer(tensor))
                self.overwrite(target, tensor)
            elif value := self.find(target):
                value.tensor = tensor
            return result
        for held, tensor in zip(tensors_in(result), tensors):
            self.bind(held, tensor, view_of if held is not view_of else None)
        return result

    def operands(self) -> list[Tensor]:
        return [self.read(held) for held in tensors_in((self.args, self.kwargs))]


class _BelowPython(TorchDispatchMode):
    """Records the ops that TorchScript and extensions run, which no torch function announces."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.recorder = recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            if self.recorder.is_busy or not (handling := rules.for_function(func)):
                return func(*args, **(kwargs or {}))
            return self.recorder._record(self.recorder.key("below"), handling, func, args, kwargs or {})


def _user_stopped_gradients() -> bool:
    """They are off inside a custom autograd function too, but there forward-mode gradients are off as well."""
    return torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()


def needs_values(problem: BaseException) -> bool:
    """Whether a pass might get past this on real tensors."""
    text = str(problem).lower()
    hints = ("meta", "device", "data-dependent", "data pointer", "storage", "stride", "numpy", "__format__")
    return isinstance(problem, NeedsValues | NotImplementedError) or (
        not isinstance(problem, Error) and any(hint in text for hint in hints)
    )


@contextmanager
def _running(recorder: Recorder) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(left_untouched(recorder.modules))
        stack.enter_context(torch.enable_grad())
        if gc.isenabled() and not recorder.has_values:  # a full collection takes longer than the whole pass
            stack.callback(gc.enable)
            gc.disable()
        _set_mode(recorder.modules, recorder.is_training)
        if recorder.has_values:
            stack.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
            stack.enter_context(_BelowPython(recorder))
        stack.enter_context(recorder.following())
        yield


def _set_mode(modules: dict[nn.Module, list[str]], training: bool) -> None:
    """A module's own `train` may keep parts of it in eval mode. It is not called, since it may also change weights."""
    for module in modules:
        if "training" in (state := vars(module)):
            state["training"] = training
        else:
            module.training = training  # TorchScript keeps it elsewhere


def record(graph: RecordedGraph, modules: dict[nn.Module, list[str]], request: Request, training: bool) -> None:
    """Fills an empty graph. Without values, the module is left as it was. With them, it must be a private one."""
    name, with_values = graph.name, graph.ran_on_values
    module = next(iter(modules))
    if not with_values and any(issubclass(kind, torch.jit.ScriptModule) for kind in set(map(type, modules))):
        raise NeedsValues
    recorder = Recorder(graph, modules, training)
    with aside():
        inputs = {}
        for key, wanted in request.types.items():
            if with_values:
                inputs[key] = make_input(wanted, request.examples.get(key), "cpu")
            else:
                inputs[key] = torch.empty(wanted.shape, dtype=getattr(torch, wanted.dtype), device=META)
            recorder.bind(inputs[key], graph.add_input(key, wanted))
        args, kwargs = signature_of(module).bind(inputs)
        try:
            with _running(recorder):
                returned = module(*args, **kwargs)
        except Exception:
            if not recorder.missed_values:
                raise
    if recorder.missed_values:
        raise NeedsValues
    recorder.is_detached = False
    outputs = [(path, recorder.read(held)) for path, held in named_outputs(returned)]
    outputs = [(path, recorder.emit(Identity(), t) if t.producer is None else t) for path, t in outputs]
    if not outputs:
        raise Error(f"{name} returns no tensor", "its forward method must return tensors, or a tuple or dict of them")
    graph.outputs = {str(index): tensor for index, (_, tensor) in enumerate(outputs)}
    recorder.finish()
    graph.outputs = {}
    for path, tensor in outputs:
        graph.outputs[path if path and (not path.isdecimal() or tensor.name in graph.outputs) else tensor.name] = tensor
