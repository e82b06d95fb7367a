# Each node gets a cgroup of its own below the caller's, and sees it as the root. The file `cgroups` lists the parents.

# Every v1 hierarchy, name=systemd too: if one is not mounted, containerd never reports OOMKilled.
v1_hierarchies() { cut -d: -f2 /proc/self/cgroup; }
own_cgroup() { awk -F: -v hierarchy="$1" '$2 == hierarchy {sub(/\/$/, "", $3); print $3}' /proc/self/cgroup; }
delegate_controllers() { sed 's/[a-z_]\+/+&/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"; }

step_into_leaf() { # CGROUP. Under v2 only a cgroup without processes can hand controllers down.
  mkdir -p "$1/services"
  echo $$ >"$1/services/cgroup.procs"
  delegate_controllers "$1"
}

create_cgroups() {
  local own top
  if cgroup_v2; then
    own=/sys/fs/cgroup$(own_cgroup "") top=$own/qlorajob-$$
    if [ -e "$own/cgroup.type" ]; then step_into_leaf "$own"; else delegate_controllers "$own"; fi
    echo "$top" >>cgroups
    for i in $(seq "$NODES"); do mkdir -p "$top/node$i"; done
    delegate_controllers "$top"
    return
  fi
  for hierarchy in $(v1_hierarchies); do
    own=/sys/fs/cgroup/${hierarchy#name=}$(own_cgroup "$hierarchy") top=$own/qlorajob-$$
    echo "$top" >>cgroups
    for cgroup in "$top" $(seq -f "$top/node%g" "$NODES"); do
      mkdir -p "$cgroup"
      [ "$hierarchy" != cpuset ] || for f in cpus mems; do cat "$own/cpuset.$f" >"$cgroup/cpuset.$f"; done
    done
    # By default both nodes and all their pods together would get only as much processor time as one busy process.
    [ ! -e "$top/cpu.shares" ] || echo 3072 >"$top/cpu.shares"
  done
}

join_cgroups() { # NODE
  while read -r top; do echo $$ >"$top/$1/cgroup.procs"; done <"$STATE/cgroups"
}

mount_cgroups() { # From inside the node's mount and cgroup namespaces.
  local v2=false; ! cgroup_v2 || v2=true
  umount -R /sys/fs/cgroup
  mount -t sysfs -o ro sysfs /sys
  if $v2; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    step_into_leaf /sys/fs/cgroup
  else
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for hierarchy in $(v1_hierarchies); do
      mount --mkdir -t cgroup -o "$hierarchy" cgroup "/sys/fs/cgroup/${hierarchy#name=}"
    done
  fi
}
