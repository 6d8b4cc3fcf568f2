#include "python/tree.h"

#include <algorithm>

namespace kina {
namespace {

std::string text_of(nb::handle text) { return nb::cast<const char*>(text); }

bool is_mapping(nb::handle value) {
  return nb::isinstance(value, nb::module_::import_("collections.abc").attr("Mapping"));
}

bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace

Tree::Tree(nb::handle layout, size_t& next_leaf)
    : kind_(static_cast<Kind>(nb::cast<int>(layout.attr("kind")))),
      key_(nb::cast<nb::str>(layout.attr("key"))),
      key_text_(text_of(key_)),
      expectation_(text_of(layout.attr("expectation"))),
      codec_(layout.attr("codec")),
      first_leaf_(next_leaf) {
  if (kind_ == Kind::kTensor) ++next_leaf;
  if (kind_ == Kind::kSparse) next_leaf += nb::cast<size_t>(codec_.attr("count"));
  const nb::tuple children = nb::cast<nb::tuple>(layout.attr("children"));
  // `descendants_` points into this vector, which keeps its place when the tree is moved.
  children_.reserve(children.size());
  for (nb::handle child : children) children_.emplace_back(child, next_leaf);
  end_leaf_ = next_leaf;
  index_descendants(*this, "");
}

void Tree::index_descendants(const Tree& parent, const std::string& prefix) {
  for (const Tree& child : parent.children_) {
    const std::string path = prefix + child.key_text_;
    paths_[path.c_str()] = descendants_.size();
    descendants_.push_back(&child);
    index_descendants(child, path + ".");
  }
}

bool Tree::flatten(nb::handle value, Flattening& flat) const {
  return gather(value, flat) && check_complete(flat);
}

bool Tree::gather(nb::handle value, Flattening& flat) const {
  if (kind_ == Kind::kTensor || kind_ == Kind::kSparse) {
    if (flat.leaves[first_leaf_].is_valid()) {
      return refuse("two values, under a nested and a dotted key", flat);
    }
    if (kind_ == Kind::kSparse) return gather_arrays(value, flat);
    flat.leaves[first_leaf_] = nb::borrow(value);
    return true;
  }
  if (PyDict_Check(value.ptr())) return gather_keys(value, flat);
  if (kind_ != Kind::kStruct && (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()))) {
    return gather_items(value, flat);
  }
  if (!is_mapping(value)) {
    return refuse(std::string("a value of type ") + Py_TYPE(value.ptr())->tp_name, flat);
  }
  nb::dict copy;
  copy.update(value);
  return gather_keys(copy, flat);
}

bool Tree::gather_arrays(nb::handle value, Flattening& flat) const {
  const nb::object arrays = codec_.attr("split")(value);
  if (nb::isinstance<nb::str>(arrays)) return refuse(text_of(arrays), flat);
  for (size_t leaf = first_leaf_; leaf < end_leaf_; ++leaf) flat.leaves[leaf] = arrays[leaf - first_leaf_];
  return true;
}

bool Tree::gather_items(nb::handle sequence, Flattening& flat) const {
  flat.outline += PyList_Check(sequence.ptr()) ? '[' : '(';
  for (size_t position = 0;; ++position) {
    // Asked each time, since a Mapping among the items runs Python code, which could change the list.
    const size_t size = PySequence_Fast_GET_SIZE(sequence.ptr());
    if (size != children_.size()) return refuse("one of length " + std::to_string(size), flat);
    if (position == size) return true;
    const nb::object item = nb::borrow(PySequence_Fast_GET_ITEM(sequence.ptr(), position));
    if (!children_[position].gather(item, flat)) return false;
  }
}

bool Tree::gather_keys(nb::handle dictionary, Flattening& flat) const {
  flat.outline += '{';
  PyObject* raw_key;
  PyObject* raw_item;
  for (Py_ssize_t cursor = 0; PyDict_Next(dictionary.ptr(), &cursor, &raw_key, &raw_item);) {
    const nb::object item = nb::borrow(raw_item);
    const nb::str key =
        PyUnicode_CheckExact(raw_key) ? nb::borrow<nb::str>(raw_key) : nb::str(nb::handle(raw_key));
    if (PyObject* position = PyDict_GetItem(paths_.ptr(), key.ptr())) {
      if (!descendants_[PyLong_AsSize_t(position)]->gather(item, flat)) return false;
    } else if (const char* text = PyUnicode_AsUTF8(key.ptr())) {
      flat.outline += '?';
      if (!check_spare(text, flat)) return false;
    } else {
      throw nb::python_error();
    }
  }
  return true;
}

// A spare key is ignored, unless it shows that a list is longer than this one.
bool Tree::check_spare(std::string_view key, Flattening& flat) const {
  const size_t dot = key.find('.');
  const std::string_view head = key.substr(0, dot);
  for (const Tree& child : children_) {
    if (child.key_text_ == head) return dot == key.npos || child.check_spare(key.substr(dot + 1), flat);
  }
  const bool is_sequence = kind_ == Kind::kTuple || kind_ == Kind::kList;
  return !(is_sequence && is_number(head)) || refuse("one with an item " + std::string(head), flat);
}

bool Tree::check_complete(Flattening& flat) const {
  const auto present = [](const nb::object& leaf) { return leaf.is_valid(); };
  if (std::all_of(flat.leaves.begin() + first_leaf_, flat.leaves.begin() + end_leaf_, present)) return true;
  for (const Tree& child : children_) {
    if (!child.check_complete(flat)) return false;
  }
  flat.refusal = expectation_ + ", but that key is missing";
  return false;
}

bool Tree::refuse(const std::string& what_came, Flattening& flat) const {
  flat.refusal = expectation_ + ", got " + what_came;
  return false;
}

nb::object Tree::unflatten(Leaves& leaves) const {
  if (kind_ == Kind::kTensor) return std::move(leaves[first_leaf_]);
  if (kind_ == Kind::kSparse) {
    nb::list arrays;
    for (size_t leaf = first_leaf_; leaf < end_leaf_; ++leaf) arrays.append(leaves[leaf]);
    return codec_.attr("join")(arrays);
  }
  if (kind_ == Kind::kStruct) {
    nb::dict fields;
    for (const Tree& child : children_) fields[child.key_] = child.unflatten(leaves);
    return fields;
  }
  nb::list items;
  for (const Tree& child : children_) items.append(child.unflatten(leaves));
  if (kind_ == Kind::kTuple) return nb::tuple(items);
  return items;
}

}  // namespace kina
