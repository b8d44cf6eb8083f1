"""How states are kept and sharded. Each back end is one module, whose `BACKEND` says where it differs from `zero`."""
