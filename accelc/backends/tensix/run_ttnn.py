"""Runs the program in this folder on a Tenstorrent card, through ttnn.generic_op.

    python run_ttnn.py x=x.npy y=y.npy -o results.npz --ttnn-python ~/ttnn-env/bin/python

Start it with a Python that has accelc, which checks the arrays and lays them out as pages. ttnn 0.81.1 needs an older
NumPy than accelc does, so the script then starts itself again with the Python that has ttnn, to launch the stages.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

Core = tuple[int, int]
TTNN_FORMATS = {"bfp8_b": "bfloat8_b", "bfp4_b": "bfloat4_b"}  # the others are spelled alike
FABRIC_PAYLOAD_BYTES = {"wormhole": 7616, "blackhole": 15232}  # the largest that routers can be set up for
MAX_BUFFERS = 64


def cores_of(boxes: list[list[int]]) -> list[Core]:
    corners = [box if len(box) == 4 else box * 2 for box in boxes]
    return [(x, y) for x0, y0, x1, y1 in corners for y in range(y0, y1 + 1) for x in range(x0, x1 + 1)]


def arrays_named_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (value[key] for key in ("address", "accessor", "array") if isinstance(value.get(key), str))
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from arrays_named_in(part)


class Launcher:
    """Follows program.json on the card. Each array is a row-major tensor of words, with one page to a row."""

    def __init__(self, folder: Path, page_shapes: dict[str, list[int]]) -> None:
        self.ttnn = ttnn = importlib.import_module("ttnn")
        self.folder, self.page_shapes = folder, page_shapes
        self.program = json.loads((folder / "program.json").read_text(encoding="utf-8-sig"))
        mesh = self.program.get("mesh") or {"shape": [1, 1]}
        self.mesh_shape, self.wraps = mesh["shape"], mesh.get("wraps", [False, False])
        self.chips = [(row, column) for row in range(self.mesh_shape[0]) for column in range(self.mesh_shape[1])]
        self.target = self.program["target"].replace("tensix", "wormhole")
        if len(self.chips) > 1:
            router = ttnn.FabricRouterConfig()
            router.max_packet_payload_size_bytes = FABRIC_PAYLOAD_BYTES[self.target]
            fabric = ttnn.FabricConfig.FABRIC_1D_RING if any(self.wraps) else ttnn.FabricConfig.FABRIC_1D
            ttnn.set_fabric_config(fabric, router_config=router)
        self.device = ttnn.open_mesh_device(ttnn.MeshShape(*self.mesh_shape))
        self.tensors: dict[str, Any] = {}
        self.semaphores: dict[str, Any] = {}

    def run(self, images: dict[str, list[np.ndarray]]) -> None:
        """`images` has, for every array but scratch, each chip's pages. Those that the program writes are updated."""
        ttnn, stages = self.ttnn, self.program["stages"]
        if not (found := self.device.arch().name.lower()).startswith(self.target):
            sys.exit(f"this program is for {self.target}, and the card is a {found}")
        self.create_global_semaphores(stages)
        for name, per_chip in images.items():
            shape, memory = self.tensor_shape(name), self.memory(name)
            words = [np.zeros((np.prod(shape[:-1]), shape[-1] * 4), np.uint8) for _ in per_chip]
            for padded, pages in zip(words, per_chip, strict=True):
                padded[: len(pages), : pages.shape[1]] = pages
            shards = [ttnn.Tensor(data.view(np.uint32).reshape(shape), ttnn.uint32) for data in words]
            self.tensors[name] = ttnn.from_host_shards(shards, ttnn.MeshShape(*self.mesh_shape)).to(self.device, memory)

        last_use = {name: number for number, stage in enumerate(stages) for name in arrays_named_in(stage)}
        for number, stage in enumerate(stages):
            for name in dict.fromkeys(arrays_named_in(stage)):
                if name not in self.tensors:
                    self.tensors[name] = ttnn.allocate_tensor_on_device(
                        ttnn.Shape(self.tensor_shape(name)),
                        ttnn.uint32,
                        ttnn.ROW_MAJOR_LAYOUT,
                        self.device,
                        self.memory(name),
                    )
            self.launch(stage, {})
            for name in [name for name, last in last_use.items() if last == number and name not in images]:
                self.tensors.pop(name).deallocate()

        for name, per_chip in images.items():
            if self.program["arrays"][name]["role"] not in ("input", "constant"):
                for pages, shard in zip(per_chip, ttnn.get_device_tensors(self.tensors[name].cpu()), strict=True):
                    data = np.ascontiguousarray(shard.to_numpy()).reshape(-1, self.tensor_shape(name)[-1])
                    pages[:] = data.view(np.uint8)[: len(pages), : pages.shape[1]]

    def create_global_semaphores(self, value: Any) -> None:
        if isinstance(value, dict) and isinstance(name := value.get("global_semaphore"), str):
            if name not in self.semaphores:
                grid = self.device.compute_with_storage_grid_size()
                everywhere = self.core_set([[0, 0, grid.x - 1, grid.y - 1]])
                self.semaphores[name] = self.ttnn.create_global_semaphore(self.device, everywhere, 0)
        for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            self.create_global_semaphores(part)

    def tensor_shape(self, name: str) -> list[int]:
        pages, page_bytes = self.page_shapes[name]
        sharding = self.program["arrays"][name].get("layout", {}).get("sharding")
        return [*(sharding["shape"] if sharding else [max(pages, 1)]), max(-(-page_bytes // 4), 1)]

    def memory(self, name: str) -> Any:
        ttnn, layout = self.ttnn, self.program["arrays"][name].get("layout", {})
        kind = ttnn.BufferType.L1 if layout.get("memory") == "l1" else ttnn.BufferType.DRAM
        if not (sharding := layout.get("sharding")):
            return ttnn.MemoryConfig(ttnn.TensorMemoryLayout.INTERLEAVED, kind)
        shard = ttnn.Shape([*sharding["shard_shape"], self.tensor_shape(name)[-1]])
        return ttnn.MemoryConfig(kind, ttnn.NdShardSpec(shard, self.core_set(sharding["banks"])))

    def core_set(self, boxes: list[list[int]]) -> Any:
        ttnn = self.ttnn
        return ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(*box[:2]), ttnn.CoreCoord(*box[-2:])) for box in boxes])

    def launch(self, stage: dict[str, Any], indices: dict[str, int]) -> None:
        ttnn = self.ttnn
        if "repeat" in stage:
            for index in range(stage["repeat"]):
                for inner in stage["stages"]:
                    self.launch(inner, {**indices, stage["name"]: index})
            return
        programs = ttnn.MeshProgramDescriptor()
        for chip in self.chips:
            place = ttnn.MeshCoordinate(*chip)
            programs[ttnn.MeshCoordinateRange(place, place)] = self.descriptor(stage, chip, indices)
        tensors = list(self.tensors.values())
        ttnn.generic_op(tensors + tensors[-1:], programs)  # it wants an input and an output, and uses neither

    def descriptor(self, stage: dict[str, Any], chip: Core, indices: dict[str, int]) -> Any:
        ttnn = self.ttnn
        everywhere = self.core_set([])
        for kernel in stage["kernels"]:
            everywhere = everywhere.merge(self.core_set(kernel["cores"]))

        def cores(item: dict[str, Any]) -> Any:
            return self.core_set(item["cores"]) if item.get("cores") else everywhere

        buffers: list[Any] = []
        holders: dict[tuple[int, Core], Any] = {}  # different cores may have different buffers under one index
        for buffer in stage.get("buffers", []):
            dtype = getattr(ttnn, TTNN_FORMATS.get(buffer["format"], buffer["format"]))
            page_bytes = buffer.get("page_bytes") or ttnn.Tile([32, 32]).get_tile_size(dtype)
            format = ttnn.CBFormatDescriptor(buffer["index"], dtype, page_bytes)
            places = cores_of(buffer.get("cores") or [box for kernel in stage["kernels"] for box in kernel["cores"]])
            if buffer.get("shares") is not None:
                own = holders[buffer["shares"], places[0]]
                own.format_descriptors = [*own.format_descriptors, format]
            else:
                own = ttnn.CBDescriptor(buffer["pages"] * page_bytes, cores(buffer), [format])
                buffers.append(own)
            holders |= {(buffer["index"], place): own for place in places}
            if buffer.get("array"):
                tensor = self.tensors[buffer["array"]]
                own.set_buffer_from_cb(
                    ttnn.cb_descriptor_from_sharded_tensor(0, tensor, 0, own.total_size, own.core_ranges)
                )
        semaphores = [
            ttnn.SemaphoreDescriptor(item["id"], core_ranges=cores(item), initial_value=item.get("initial", 0) % 2**32)
            for item in stage.get("semaphores", [])
        ]
        program = ttnn.ProgramDescriptor([], semaphores, buffers)

        def words(arguments: list[Any], core: Core = (0, 0)) -> list[int]:
            return [word % 2**32 for item in arguments for word in self.argument(item, chip, core, indices, program)]

        kernels, fabric_defines = [], ttnn.get_fabric_kernel_defines() if len(self.chips) > 1 else []
        for kernel in stage["kernels"]:
            if "bindings" in kernel:
                raise ValueError(f"{kernel['file']} has bindings, which ttnn.generic_op cannot pass to a kernel")
            runtime_args = ttnn.RuntimeArgs()
            for (x, y), arguments in zip(cores_of(kernel["cores"]), kernel.get("runtime_args", []), strict=False):
                runtime_args[x][y] = words(arguments, (x, y))
            kernels.append(
                ttnn.KernelDescriptor(
                    kernel_source=str(self.folder / kernel["file"]),
                    core_ranges=cores(kernel),
                    compile_time_args=words(kernel.get("compile_args", [])),
                    named_compile_time_args=[(key, word % 2**32) for key, word in kernel.get("named_args", {}).items()],
                    defines=[(key, str(text)) for key, text in kernel.get("defines", {}).items()] + fabric_defines,
                    runtime_args=runtime_args,
                    common_runtime_args=words(kernel.get("common_args", [])),
                    config=self.config(kernel),
                )
            )
        program.kernels = kernels
        return program

    def config(self, kernel: dict[str, Any]) -> Any:
        ttnn = self.ttnn
        if kernel["kind"] != "compute":
            is_reader = kernel["kind"] == "reader"
            processor = ttnn.DataMovementProcessor.RISCV_1 if is_reader else ttnn.DataMovementProcessor.RISCV_0
            noc = ttnn.NOC.NOC_1 if kernel.get("noc", not is_reader) else ttnn.NOC.NOC_0
            return ttnn.DataMovementConfigDescriptor(processor, noc)
        settings = dict(kernel.get("config", {}))
        direct = settings.pop("unpack_to_dest", [])
        fidelity = getattr(ttnn.MathFidelity, settings.pop("math_fidelity", "HiFi4"))
        config = ttnn.ComputeConfigDescriptor(math_fidelity=fidelity, **settings)
        modes = ttnn.UnpackToDestMode
        config.unpack_to_dest_mode = [
            modes.UnpackToDestFp32 if i in direct else modes.Default for i in range(MAX_BUFFERS)
        ]
        return config

    def argument(self, item: Any, chip: Core, core: Core, indices: dict[str, int], program: Any) -> list[int]:
        ttnn = self.ttnn
        match item:
            case {"address": name}:
                return [self.tensors[name].buffer_address()]
            case {"accessor": name}:
                return list(ttnn.TensorAccessorArgs(self.tensors[name]).get_compile_time_args())
            case {"index": name}:
                return [indices[name]]
            case {"noc_xy": [x, y]}:
                translated = self.device.worker_core_from_logical_core(ttnn.CoreCoord(x, y))
                return [translated.x, translated.y]
            case {"mesh_coordinate": axis}:
                return [chip[axis]]
            case {"per_chip": values}:
                return [values[self.chips.index(chip)]]
            case {"global_semaphore": name}:
                return [ttnn.get_global_semaphore_address(self.semaphores[name])]
            case {"fabric": {"axis": axis, "step": step}}:
                return self.fabric_connection(chip, axis, step, item["fabric"].get("link", 0), core, program)
        return [item]

    def fabric_connection(self, chip: Core, axis: int, step: int, link: int, core: Core, program: Any) -> list[int]:
        ttnn, neighbour = self.ttnn, list(chip)
        neighbour[axis] += step
        if not self.wraps[axis] and not 0 <= neighbour[axis] < self.mesh_shape[axis]:
            return [0] * 3  # as many words as a real connection, which the kernel must not open
        neighbour[axis] %= self.mesh_shape[axis]
        here, there = (self.device.get_fabric_node_id(ttnn.MeshCoordinate(*place)) for place in (chip, neighbour))
        return list(ttnn.setup_fabric_connection(here, there, link, program, ttnn.CoreCoord(*core)))


def launch_pages(folder: Path, exchange: Path) -> None:
    """The half that needs ttnn. `exchange` has pages.json, and the pages of array i on chip c as i-c.npy."""
    if not importlib.util.find_spec("ttnn"):
        sys.exit(f"{sys.executable} has no ttnn; name a Python that has ttnn 0.81.1 with --ttnn-python")
    page_shapes = json.loads((exchange / "pages.json").read_text())
    launcher = Launcher(folder, page_shapes)
    try:
        files = {
            name: [exchange / f"{number}-{chip}.npy" for chip in range(len(launcher.chips))]
            for number, name in enumerate(page_shapes)
            if launcher.program["arrays"][name]["role"] != "scratch"
        }
        launcher.run({name: [np.load(path, mmap_mode="r+") for path in paths] for name, paths in files.items()})
    finally:
        launcher.ttnn.close_mesh_device(launcher.device)


def load(folder: Path, ttnn_python: str) -> Any:
    """The half that needs accelc: an `accelc.Program` that runs on the card instead of the emulator."""
    import accelc
    from accelc.backends import carriers
    from accelc.backends.tensix.images import image_shape

    class OnCard(accelc.Program):
        def _executable(self) -> Any:
            return argparse.Namespace(run=self.run_on_card)

        def run_on_card(self, chips: list[dict[str, np.ndarray]]) -> None:
            arrays = self.build.emitted.arrays
            with tempfile.TemporaryDirectory() as exchange:
                shapes = {name: image_shape(carriers.carried(info)) for name, info in arrays.items()}
                Path(exchange, "pages.json").write_text(json.dumps(shapes))
                files = [
                    (Path(exchange, f"{number}-{chip}.npy"), images[name], arrays[name].role)
                    for number, name in enumerate(arrays)
                    for chip, images in enumerate(chips)
                    if name in images
                ]
                for path, image, _ in files:
                    np.save(path, image)
                script = folder / "run_ttnn.py" if (folder / "run_ttnn.py").exists() else __file__
                if status := subprocess.call([ttnn_python, script, "--folder", folder, "--pages", exchange]):
                    raise accelc.AccelcError(f"the launch through ttnn failed with exit status {status}")
                for path, image, role in files:
                    if role not in ("input", "constant"):
                        image[:] = np.load(path)

    return OnCard(accelc.load(folder).build)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="*", metavar="NAME=FILE.npy")
    parser.add_argument("-o", "--output", type=Path, default=Path("results.npz"), help="a file that does not exist yet")
    parser.add_argument("--ttnn-python", default=sys.executable)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent, help="the program's folder")
    parser.add_argument("--pages", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.pages:
        return launch_pages(options.folder.resolve(), options.pages)
    if options.output.exists():
        parser.error(f"{options.output} exists; name another file with -o")
    import accelc

    try:
        program, arrays = load(options.folder.resolve(), options.ttnn_python), {}
        for name, _, path in (text.partition("=") for text in options.inputs):
            array, spec = np.load(path), program.parameters.get(name)
            # .npy files hold bfloat16 as opaque pairs of bytes.
            arrays[name] = array.view(spec.dtype) if spec and array.dtype == "V2" else array
            if spec and program.placements[name].info.role == "inout":
                arrays[name] = accelc.to_device(arrays[name], program.target)
        names = program.build.emitted.results
        results = program.run(program._in_order((), arrays), tuple(range(len(names))))
        named: dict[str, Any] = dict(zip(names, map(np.asarray, results), strict=True))
        with options.output.open("xb") as output:
            np.savez(output, **named)
    except (accelc.AccelcError, OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
