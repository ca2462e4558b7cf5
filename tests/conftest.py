"""Hypothesis profiles. `pytest --hypothesis-profile=long` searches much further, with fresh seeds."""

from hypothesis import HealthCheck, settings

_COMMON = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.register_profile("quick", _COMMON, derandomize=True, max_examples=25)
settings.register_profile("long", _COMMON, derandomize=False, max_examples=500)
settings.load_profile("quick")
