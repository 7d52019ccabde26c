"""The `cuda` and `cuda-sim` backends: the same kernels, on a GPU or on a simulator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from tilefuse_nb.analysis.bounds import static_bound
from tilefuse_nb.backends.compiled import CompiledKernel
from tilefuse_nb.backends.cpp.spelling import identifier
from tilefuse_nb.backends.cuda.device import LEAST_SHARED, Device
from tilefuse_nb.backends.cuda.host import Failed, Host, check_limits
from tilefuse_nb.backends.cuda.placement import make_kernels
from tilefuse_nb.backends.cuda.resources import Resources, resources
from tilefuse_nb.backends.cuda.source import cuda_source, dynamic_shared, parameters_of
from tilefuse_nb.backends.lowering.statements import Buffer, Require, holds
from tilefuse_nb.backends.registry import Request
from tilefuse_nb.interpreter.data import Array
from tilefuse_nb.ir.index import Atom


class CudaKernel(CompiledKernel):
    def __init__(self, device: Callable[[str], Device], request: Request) -> None:
        super().__init__(request, is_gpu=True)
        kernels = make_kernels(self._lowered)
        for number, kernel in enumerate(kernels, 1):
            kernel.name = f"{identifier(self._lowered.name)}_kernel{number if len(kernels) > 1 else ''}"
        self._source = cuda_source(self._lowered, kernels)
        self._signatures = {kernel: (parameters_of(kernel), holds(kernel.body, Require)) for kernel in kernels}
        if not request.is_only_read:
            self._device, constants = device(self._source), self._lowered.constants
            self._constants = {buffer: self._device.upload(array.ravel()) for buffer, array in constants.items()}
        for kernel in kernels:
            check_limits(kernel, {}, LEAST_SHARED if request.is_only_read else self._device.shared_limit)

    @cached_property
    def resources(self) -> dict[str, Resources]:
        """Each kernel's registers, shared memory and spills, as NVRTC reports them. It needs no GPU."""
        found = resources(self._source)
        for kernel in self._signatures:
            at_launch = static_bound(dynamic_shared(kernel)) or 0
            found[kernel.name] = found[kernel.name]._replace(shared_bytes=found[kernel.name].shared_bytes + at_launch)
        return found

    def _keep_on_device(self, arguments: Sequence[Array]) -> list[Any]:
        """For calls that are timed without their transfers. A scalar stays on the host, as a number."""
        pairs = zip(self._lowered.arguments, arguments)
        return [self._device.upload(array) if isinstance(to, Buffer) else array[()] for to, array in pairs]

    def _stopwatch(self, arguments: Sequence[Any]) -> Callable[[], float]:
        arguments = self._keep_on_device(arguments)
        self(*arguments)  # the timed calls do not wait to hear of a failed check
        return partial(self._device.seconds, partial(self._start, *arguments))

    def _start(self, *given: Any) -> Host:
        """Launch the kernels, and do not wait for the last of them."""
        device, values = self._device, dict[Atom, Any](self._constants.items())
        for parameter, value in self._arguments(given, device.owns).items():
            if parameter not in values:
                values[parameter] = device.upload(value).reshape(-1) if isinstance(parameter, Buffer) else value
        host = Host(device, self._signatures, values, self._memory)
        host.body(self._lowered.body)
        return host

    def _run(self, given: Sequence[Any]) -> list[Any]:
        try:
            host = self._start(*given)
            host.check()
        except Failed as failed:
            raise self._error(*failed.args) from None
        device, shapes = self._device, self._lowered.results
        results = [host.values[buffer].reshape([*map(host.number, shape)]) for buffer, shape in shapes.items()]
        return results if any(map(device.owns, given)) else [device.download(result) for result in results]
