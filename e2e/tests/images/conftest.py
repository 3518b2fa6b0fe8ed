import pytest

IMAGES = {
    "root": ("task-root", True),
    "numeric": ("task-numeric", True),
    "named": ("task-named", True),
    "musl": ("task-musl", True),
    "static": ("task-static", True),
    "ours": ("sandbox-slim", True),
    "denied": ("task-root", False),
}
RESOURCES = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "384Mi", "ephemeral-storage": "300Mi"}}


@pytest.fixture(scope="module")
def boxes(module_namespace):
    """Connects to a sandbox by its name in IMAGES. They all start side by side."""
    for name, (image, allow_root) in IMAGES.items():
        spec = {"image": module_namespace.cluster.image(image), "allowRoot": allow_root, "resources": RESOURCES}
        module_namespace.create("Sandbox", name, spec=spec)
    return module_namespace.connect
