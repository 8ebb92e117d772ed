"""Records a user's script at its real size, on tensors that have shapes and no data.

One process runs for each kind of rank, on the processor. It notes what a GPU would be asked to do.
"""
