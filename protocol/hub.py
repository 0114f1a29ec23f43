"""Files from the Hugging Face Hub."""

from pathlib import Path

from protocol.errors import UsageError


def hub_file(
    repository: str, name: str, *, advice: str, repo_type: str | None = None, revision: str | None = None
) -> Path:
    """The file's place in the hub's cache. `advice` ends the error: what needs the file, or how to do without."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name, repo_type=repo_type, revision=revision))
    except Exception as error:  # The hub client lets its HTTP library's errors through, which vary by release.
        raise UsageError(
            f"could not download {name} of {repository} from the Hugging Face Hub ({error})\n"
            f"Check the network, HF_ENDPOINT and HF_HUB_OFFLINE. {advice}"
        ) from error
