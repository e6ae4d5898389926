// The steps from Halide's statement to source, in their order. Each throws std::runtime_error.
#pragma once

#include <string>

#include "lowering/ascend/chip.h"
#include "lowering/ascend/tile_ir.h"

namespace hq::gen::ascend {

// For no chip in particular. A construct that has no tile instructions is refused by name.
Program lower_to_tiles(const Halide::Internal::LoweredFunc& function);

// Rewrites the instructions that the chip lacks, and adds the scratch tiles.
void legalise(Program& program, const Chip& chip);

// Reads what has arrived in a double buffer where it lies, if it is used up before the next flip.
void forward_copies(Program& program);

// Moves instructions out of the loops that do not change them, as far as the chip has room.
void hoist_invariants(Program& program, const Chip& chip);

// Gives each buffer an address. Those that are never live together share memory.
void place(Program& program);

// Orders every two instructions that touch the same memory, unless both only read it.
void insert_flags(Program& program, const Chip& chip);

// Enforces what a simulation on a CPU cannot.
void verify(const Program& program, const Chip& chip);

// All of these from legalise() on.
Program finish(Program program, const Chip& chip);

std::string print(const Program& program, const Chip& chip);

}  // namespace hq::gen::ascend
