"""Starting COMMAND on the nodes, and watching it until it ends."""
