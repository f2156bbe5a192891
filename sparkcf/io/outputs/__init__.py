"""Writing scores to a folder, a catalog table or a database, and replacing only what is ours."""
