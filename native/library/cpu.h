// What the processor can do. This code is compiled for the architecture's baseline, so it runs on any.
#ifndef KINA_LIBRARY_CPU_H_
#define KINA_LIBRARY_CPU_H_

namespace kina {

// Whether both the processor and the system support a feature, in LLVM's spelling. An unknown one is missing.
bool has_feature(const char* name);

}  // namespace kina

#endif  // KINA_LIBRARY_CPU_H_
