"""From a dataset to a version. `steps` lists the steps of a training, and `version` wraps their result for storing."""
