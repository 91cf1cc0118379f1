// Keeps the threads that run ops on different cores.
//
// Linux wakes a second such thread on the core of the first, since a helper is busy on the other. The helper then makes
// way for it, and its core stays idle for milliseconds while the two take turns.
#pragma once

namespace returnn_tf {

class CoreClaim {
 public:
  CoreClaim() = default;
  ~CoreClaim() { release(); }
  CoreClaim(const CoreClaim&) = delete;
  CoreClaim& operator=(const CoreClaim&) = delete;

  // Claims the core of the calling thread. If that one is claimed already, the thread first moves to a free core, if it
  // may use one. Its affinity is the same afterwards.
  void renew();

 private:
  void release();

  int core_ = -1;
};

}  // namespace returnn_tf
