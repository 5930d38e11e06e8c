"""`moorline credentials`: its flags. `run` does the work."""

from pathlib import Path
from typing import Annotated

from moorline_cli.options import flag
from moorline_cli.terminal import CommandError


def credentials(
    folder: Annotated[Path | None, flag("folder", "Holds the fleet's authorities and all that they signed.")] = None,
    hub: Annotated[
        list[str] | None, flag("hub", "A name or address of the hub; sites dial the first. Repeatable.", metavar="HOST")
    ] = None,
    leaf_port: Annotated[int | None, flag("leaf-port", "Where sites dial, if not 7422.", min=1, max=65535)] = None,
    clusters: Annotated[list[str] | None, flag("cluster", "Add a site. Repeatable.", metavar="NAME")] = None,
    operators: Annotated[list[str] | None, flag("operator", "Add one who may do all.", metavar="NAME")] = None,
    submitters: Annotated[
        list[str] | None, flag("submitter", "Add one who may apply and delete.", metavar="NAME")
    ] = None,
    namespaces: Annotated[
        list[str] | None, flag("only-namespace", "Confine these submitters to it. Repeatable.", metavar="NAME")
    ] = None,
    only_clusters: Annotated[
        list[str] | None, flag("only-cluster", "Confine these submitters to it. Repeatable.", metavar="NAME")
    ] = None,
    viewers: Annotated[list[str] | None, flag("viewer", "Add one who may only look.", metavar="NAME")] = None,
    revoke: Annotated[list[str] | None, flag("revoke", "Remove a member. Repeatable.", metavar="ROLE/NAME")] = None,
    days: Annotated[int, flag("days", "How long a new certificate lasts.", min=1, max=3650)] = 730,
    in_cluster: Annotated[bool, flag("in-cluster", "Keep all in this cluster's Secrets, not in a folder.")] = False,
    keep: Annotated[bool, flag("keep", "With --in-cluster: stay, renew, and restart the pods that need it.")] = False,
) -> None:
    """Make, renew or revoke the credentials of a closed bus. Run it again to add a member."""
    from moorline_cli.commands.credentials.roster import Confinement
    from moorline_cli.commands.credentials.run import run

    if in_cluster == (folder is not None):
        raise CommandError("give --folder, or in a pod --in-cluster", 2)
    if keep and (revoke or not in_cluster):
        raise CommandError("--keep goes with --in-cluster, and not with --revoke", 2)
    if (namespaces or only_clusters) and not submitters:
        raise CommandError("--only-namespace and --only-cluster go with --submitter", 2)
    limits = (tuple(sorted(set(names or ()))) for names in (namespaces, only_clusters))
    confinement = Confinement(*limits) if namespaces or only_clusters else None
    added = {"cluster": clusters, "operator": operators, "submitter": submitters, "viewer": viewers}
    run(
        folder,
        {role: names or [] for role, names in added.items()},
        revoke or [],
        hub or [],
        leaf_port,
        days,
        confinement,
        keep=keep,
    )
