"""Speaker diarization: segmentation, speaker embeddings and clustering."""

# It turns the telemetry of onnxruntime off, which has to happen before that is imported.
import stenofarm.speech  # noqa: F401
