// The services that lowered code calls. The state of a call is its status and its kina_call (abi.h), whose
// fields are reached as 8-byte slots.

llvm.func internal @runtime.begin(%state: !llvm.ptr, %call: !llvm.ptr) {
  %fine = llvm.mlir.constant(0 : i32) : i32
  llvm.store %fine, %state : i32, !llvm.ptr
  %slot = llvm.getelementptr %state[1] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.store %call, %slot : !llvm.ptr, !llvm.ptr
  llvm.return
}

llvm.func internal @runtime.call(%state: !llvm.ptr) -> !llvm.ptr {
  %slot = llvm.getelementptr %state[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %call = llvm.load %slot : !llvm.ptr -> !llvm.ptr
  llvm.return %call : !llvm.ptr
}

// Volatile, so that no call is a tail call: an endless recursion must run out of stack, not run for ever.
llvm.func internal @runtime.has_failed(%state: !llvm.ptr) -> i1 {
  %fine = llvm.mlir.constant(0 : i32) : i32
  %status = llvm.load volatile %state : !llvm.ptr -> i32
  %failed = llvm.icmp "ne" %status, %fine : i32
  llvm.return %failed : i1
}

llvm.func internal @runtime.check(%state: !llvm.ptr, %holds: i1, %failure: i64, %first: i64, %second: i64) {
  llvm.cond_br %holds, ^done, ^fail
^fail:
  %one = llvm.mlir.constant(1 : i32) : i32
  %position = llvm.trunc %failure : i64 to i32
  %status = llvm.add %position, %one : i32
  llvm.store %status, %state : i32, !llvm.ptr
  %call = llvm.call @runtime.call(%state) : (!llvm.ptr) -> !llvm.ptr
  %details.0 = llvm.getelementptr %call[5] : (!llvm.ptr) -> !llvm.ptr, i64
  %details.1 = llvm.getelementptr %call[6] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.store %first, %details.0 : i64, !llvm.ptr
  llvm.store %second, %details.1 : i64, !llvm.ptr
  llvm.br ^done
^done:
  llvm.return
}

llvm.func internal @runtime.has_stack(%state: !llvm.ptr) -> i1 {
  %one = llvm.mlir.constant(1 : i64) : i64
  %here = llvm.alloca %one x i8 : (i64) -> !llvm.ptr
  %address = llvm.ptrtoint %here : !llvm.ptr to i64
  %call = llvm.call @runtime.call(%state) : (!llvm.ptr) -> !llvm.ptr
  %stack_limit = llvm.getelementptr %call[4] : (!llvm.ptr) -> !llvm.ptr, i64
  %limit = llvm.load %stack_limit : !llvm.ptr -> i64
  %room = llvm.icmp "uge" %address, %limit : i64
  llvm.return %room : i1
}

llvm.func internal @runtime.allocate(%state: !llvm.ptr, %bytes: i64) -> !llvm.ptr attributes {no_inline} {
  %call = llvm.call @runtime.call(%state) : (!llvm.ptr) -> !llvm.ptr
  %allocate = llvm.load %call : !llvm.ptr -> !llvm.ptr
  %block = llvm.call %allocate(%call, %bytes) : !llvm.ptr, (!llvm.ptr, i64) -> !llvm.ptr
  %null = llvm.mlir.zero : !llvm.ptr
  %got = llvm.icmp "ne" %block, %null : !llvm.ptr
  %failure = llvm.mlir.constant($out_of_memory : i64) : i64
  llvm.call @runtime.check(%state, %got, %failure, %bytes, %bytes) : (!llvm.ptr, i1, i64, i64, i64) -> ()
  llvm.return %block : !llvm.ptr
}

llvm.func internal @runtime.release(%state: !llvm.ptr, %block: !llvm.ptr) {
  %call = llvm.call @runtime.call(%state) : (!llvm.ptr) -> !llvm.ptr
  %slot = llvm.getelementptr %call[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %release = llvm.load %slot : !llvm.ptr -> !llvm.ptr
  llvm.call %release(%call, %block) : !llvm.ptr, (!llvm.ptr, !llvm.ptr) -> ()
  llvm.return
}

llvm.func internal @runtime.print(%state: !llvm.ptr, %element: i64, %rank: i64, %shape: i64, %data: i64) -> i1 {
  %call = llvm.call @runtime.call(%state) : (!llvm.ptr) -> !llvm.ptr
  %slot = llvm.getelementptr %call[13] : (!llvm.ptr) -> !llvm.ptr, i64
  %print = llvm.load %slot : !llvm.ptr -> !llvm.ptr
  %extents = llvm.inttoptr %shape : i64 to !llvm.ptr
  %elements = llvm.inttoptr %data : i64 to !llvm.ptr
  %status = llvm.call %print(%call, %element, %rank, %extents, %elements)
    : !llvm.ptr, (!llvm.ptr, i64, i64, !llvm.ptr, !llvm.ptr) -> i64
  %fine = llvm.mlir.constant(0 : i64) : i64
  %written = llvm.icmp "eq" %status, %fine : i64
  llvm.return %written : i1
}
