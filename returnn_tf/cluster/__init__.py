"""The processes of a job: how they find each other, talk, and notice that one is gone."""
