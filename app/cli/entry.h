// The program's entry point, which is all that libtrainer_core.so exports.
#pragma once

/// `prefix` is the folder that holds bin/, lib/ and share/. Returns the exit code.
extern "C" __attribute__((visibility("default"))) int trainer_main(int argc, char** argv,
                                                                   const char* prefix) noexcept;
