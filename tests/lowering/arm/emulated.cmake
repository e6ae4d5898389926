# What runs under qemu, which is some thirty times slower and cannot start a program from itself.
set(too_slow "${shared_answers}:*Paddle*:Division.*:Leaks.*:SiluProbes.*:Threads.AnyCount*")
set(restarts_itself "TargetVariable.*:Targets.*Variable*:Rig.Dies*:Process.*")
# Only the f16 kernels of neon_fp16 are its own, and the sweeps, goldens and random calls reach them.
set(same_kernels *ForF32* *ForBf16* *Arguments.* Affine.* Blockwise.* Callers.* Counts.* Layouts.*
                 Quantize.* SmallBlocks.* Sums.* Threads.*)
list(TRANSFORM same_kernels APPEND /neon_fp16)
list(JOIN same_kernels : same_kernels)
halquant_add_tests(halquant_tests "-${too_slow}:${restarts_itself}:${same_kernels}")

find_package(Python REQUIRED COMPONENTS Interpreter)
add_test(NAME Neon.MachineCode
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/test_listings.py"
          "${HALQUANT_KERNEL_DIR}" "${CMAKE_OBJDUMP}" "${CMAKE_C_COMPILER}")

# A Cortex-A72 has ARMv8.0 alone, so it also shows that `neon` needs nothing later.
set(oldest ${CMAKE_CROSSCOMPILING_EMULATOR} -cpu cortex-a72)
add_test(NAME Neon.GoldensOnArmV8
  COMMAND ${oldest} $<TARGET_FILE:halquant_tests> "--gtest_filter=*Golden*/neon:Targets.TheDefault*"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
if(HALQUANT_BUILD_CLI)
  add_test(NAME Neon.ProgramChoosesWhatTheCpuHas COMMAND ${oldest} $<TARGET_FILE:halquant_cli> info)
  set_tests_properties(Neon.ProgramChoosesWhatTheCpuHas PROPERTIES
    PASS_REGULAR_EXPRESSION "In use: neon\n")
endif()
