"""What the stand-ins share: the API server, and the CNI calling convention. They use the standard library alone."""

import http.client
import json
import os
import ssl
import sys


class Failure(Exception):
    pass


def api(method, path, body=None, content_type="application/json"):
    """Returns the status and the decoded answer. The kubeconfig is the program's first argument."""
    with open(sys.argv[1]) as file:
        kubeconfig = json.load(file)
    cluster, user = kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]["user"]
    trust = ssl.create_default_context(cafile=cluster["certificate-authority"])
    connection = http.client.HTTPSConnection(cluster["server"].removeprefix("https://"), context=trust, timeout=30)
    headers = {"Authorization": f"Bearer {user['token']}", "Content-Type": content_type}
    connection.request(method, path, None if body is None else json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, json.load(response)


def cni_args():
    return dict(pair.split("=", 1) for pair in os.environ.get("CNI_ARGS", "").split(";") if pair)


def serve(add, delete):
    config = json.load(sys.stdin)
    try:
        if os.environ["CNI_COMMAND"] == "ADD":
            print(json.dumps(add(config)))
        elif os.environ["CNI_COMMAND"] == "DEL":
            delete(config)
    except Failure as failure:
        print(json.dumps({"cniVersion": config.get("cniVersion"), "code": 999, "msg": str(failure)}))
        sys.exit(1)
