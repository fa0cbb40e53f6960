"""One search: what is searched, the record of its measurements, the loop that extends it, and its file."""

from gemmlab.study.study import Generation as Generation
from gemmlab.study.study import Study as Study
from gemmlab.study.study import tune as tune
