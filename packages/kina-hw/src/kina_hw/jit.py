"""Turns a tile program into object code with llvmlite, and loads object code into this process."""

from __future__ import annotations

import ctypes
import itertools
import threading
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from llvmlite import binding

import kina_hw
from kina_hw.targets import Target, host_architecture, host_target
from kina_hw.tile import ENTRY

if TYPE_CHECKING:
    from kina_hw.tile.ir import Program

_lock = threading.Lock()
_library_numbers = itertools.count()


@dataclass(frozen=True, slots=True)
class Loaded:
    """`address` is that of a `kina_entry`, for as long as this object lives."""

    address: int
    _library: object


def compile_object(program: Program) -> bytes:
    with _lock:
        machine = _machine(program.target)
        return bytes(machine.emit_object(_optimised(program, machine)))


def assembly(program: Program) -> str:
    with _lock:
        machine = _machine(program.target)
        return str(machine.emit_assembly(_optimised(program, machine)))


def load_object(code: bytes) -> Loaded:
    """The code must have been compiled for a target that this machine runs."""
    with _lock:
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(ENTRY)
        library = builder.link(_engine(), f"kina.{next(_library_numbers)}")
        return Loaded(library[ENTRY], library)


def _optimised(program: Program, machine: Any) -> Any:
    module = binding.parse_assembly(kina_hw.to_llvm(program), context=binding.create_context())
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options())
    if program.entry_only_directs:
        # Allocating registers takes long where hundreds of values live through thousands of blocks.
        entry, spilling = module.get_function(ENTRY), binding.create_new_function_pass_manager()
        spilling.add_register_to_memory_pass()
        spilling.run(entry, builder)
        entry.add_function_attribute("optnone")
    # The code arrives vectorised, unrolled and hoisted, so LLVM's full pipeline would only cost time.
    passes = binding.create_new_module_pass_manager()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    return module


@cache
def _machine(target: Target) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    native = target.architecture == host_architecture()
    triple = binding.get_process_triple() if native else f"{target.architecture}-unknown-linux-gnu"
    features = ",".join(f"+{feature}" for feature in target.features)
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=target.cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _engine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    if binding.get_process_triple().count("linux"):
        ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)  # A statically linked Python does not export it.
    return binding.create_lljit_compiler(_machine(host_target()), use_jit_link=True)
