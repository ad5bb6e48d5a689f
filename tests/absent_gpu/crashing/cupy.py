"""A CuPy that crashes as it is imported, as one does that was built for another driver."""

import os

os.abort()
