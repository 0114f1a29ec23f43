"""OpenTelemetry traces of a run. Nothing of OpenTelemetry is imported, and nothing is wrapped, until they are on."""

from protocol.tracing.instrumentor import TeamTuneInstrumentor, traced_by_environment

__all__ = ["TeamTuneInstrumentor", "traced_by_environment"]
