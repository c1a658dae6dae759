"""What `vmap` and forward mode do to each call, before autograd sees it."""
