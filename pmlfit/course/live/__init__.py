"""`pmlfit serve`: a Streamlit page, and the worker process that runs the lesson for it."""
