#pragma once

/// The whole program, and all that libtrainer_core.so exports. `prefix` is the folder that holds
/// bin/, lib/ and share/. Returns the exit code.
extern "C" __attribute__((visibility("default"))) int trainer_main(int argc, char** argv,
                                                                   const char* prefix) noexcept;
