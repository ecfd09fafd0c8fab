"""LLVM IR to object code for the host's CPU."""

from functools import cache

import llvmlite.binding as llvm


@cache
def host_features() -> str:
    return llvm.get_host_cpu_features().flatten()


@cache
def host_machine(optimize: int = 2) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(
        llvm.get_host_cpu_name(), host_features(), opt=optimize, reloc="pic", codemodel="small"
    )


def compile_module(source: object, optimize: int) -> tuple[list[str], bytes]:
    """The names that a module defines for others, and its object code. `source` is a parsed module or prints as IR."""
    module = source if isinstance(source, llvm.ModuleRef) else llvm.parse_assembly(str(source))
    machine = host_machine(max(optimize, 1))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    if optimize:
        passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=optimize))
        passes.getModulePassManager().run(module, passes)
    exported = [
        value.name
        for value in (*module.functions, *module.global_variables)
        if not value.is_declaration
        and value.linkage == llvm.Linkage.external
        and value.visibility == llvm.Visibility.default
    ]
    return exported, machine.emit_object(module)
