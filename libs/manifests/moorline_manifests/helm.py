"""Leaves out the objects of a rendered chart that Helm would not install."""

from moorline_manifests.yaml.documents import Document
from moorline_model.k8s.meta import comma_list
from moorline_model.nested import dig

_HOOK = ("metadata", "annotations", "helm.sh/hook")
_INSTALLING = ("-install", "-upgrade")


def is_left_out(document: Document) -> bool:
    """Returns whether the object is a hook only for tests, deletions or rollbacks, and says so if it is."""
    hooks = comma_list(str(dig(document.data, *_HOOK) or ""))
    if not hooks or any(hook.endswith(_INSTALLING) for hook in hooks):
        return False
    document.report("notice", (), f"skipping {document.origin.subject}, which is Helm's {hooks[0]} hook")
    return True
