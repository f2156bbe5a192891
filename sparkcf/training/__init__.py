"""From a dataset to a pipeline. `steps` lists the steps of a training."""
