"""From flat core to a plan: which kernels run, in what order, on which buffers."""
