"""The model folder: its versions, their formats, and the gate before one is served."""
