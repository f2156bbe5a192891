"""The one orchestration of each job, which the command line, Python and Spark ML all call."""
