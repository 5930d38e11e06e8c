"""DeviceTaintRules: taints that an administrator puts on devices without touching their driver's slices."""

from moorline_model.k8s.claims import Selector
from moorline_model.k8s.meta import Api, Object
from moorline_model.k8s.nodes import Taint


class TaintSelector(Api, frozen=True):
    """Selects the devices to taint, or all of them if it is empty. Only Kubernetes 1.34 has the last two fields."""

    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None
    selectors: tuple[Selector, ...] = ()


class TaintRuleSpec(Api, frozen=True):
    taint: Taint
    device_selector: TaintSelector | None = None


class DeviceTaintRule(Object, frozen=True, kw_only=True):
    spec: TaintRuleSpec
