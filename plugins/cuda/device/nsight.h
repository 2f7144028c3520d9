// Tells Nsight Systems what to capture, and names the ranges in it. Without Nsight it does nothing.
#pragma once

#include <trainer/api/trace.h>

namespace trainer::cuda {

class Nsight : public DeviceProfiler {
 public:
  void start_profile() override;
  void stop_profile() override;
  void push_range(const char* name) override;
  void pop_range() override;

 protected:
  ~Nsight() = default;
};

}  // namespace trainer::cuda
