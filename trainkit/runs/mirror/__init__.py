"""`run.mirror`: a copy of the folder at a URL, from which the run can go on when the folder is gone."""
