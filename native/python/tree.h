// Takes nested Python values apart into the tensors of a signature, and builds them from tensors.
#ifndef KINA_PYTHON_TREE_H_
#define KINA_PYTHON_TREE_H_

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <vector>

namespace kina {

namespace nb = nanobind;

// One value for each tensor of a signature. Those that are not known yet are null.
using Leaves = std::vector<nb::object>;

struct Flattening {
  Leaves leaves;
  // A character for each tuple, list, dict and spare key met. It tells apart values that fit the same tree
  // but would give a generic parameter different types.
  std::string outline;
  // Why the last step returned false.
  std::string refusal;
};

class Tree {
 public:
  // `layout` is a kina_runtime.function.Layout. The tensors are numbered from `next_leaf`, which advances.
  Tree(nb::handle layout, size_t& next_leaf);

  // Stores the tensors of `value`, which may mix nesting with dotted keys.
  bool flatten(nb::handle value, Flattening& flat) const;

  nb::object unflatten(Leaves& leaves) const;

 private:
  enum class Kind { kTensor, kTuple, kList, kStruct, kSparse };

  void index_descendants(const Tree& parent, const std::string& prefix);
  bool gather(nb::handle value, Flattening& flat) const;
  bool gather_arrays(nb::handle value, Flattening& flat) const;
  bool gather_items(nb::handle sequence, Flattening& flat) const;
  bool gather_keys(nb::handle dictionary, Flattening& flat) const;
  bool check_spare(std::string_view key, Flattening& flat) const;
  bool check_complete(Flattening& flat) const;
  bool refuse(const std::string& what_came, Flattening& flat) const;

  Kind kind_;
  // The key of this tree in its parent.
  nb::str key_;
  std::string key_text_;
  // How a message about this tree starts: "argument `p.w` of f: expected f32[N]".
  std::string expectation_;
  std::vector<Tree> children_;
  // For a sparse tensor, the kina_runtime.sparse.Codec that turns it into its arrays and back.
  nb::object codec_;
  size_t first_leaf_;
  size_t end_leaf_;
  // Maps the dotted path of every tree below this one to its position in `descendants_`.
  nb::dict paths_;
  std::vector<const Tree*> descendants_;
};

}  // namespace kina

#endif  // KINA_PYTHON_TREE_H_
