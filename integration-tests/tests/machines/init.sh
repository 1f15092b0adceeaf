#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It runs each script in /cases as both users, and prints what they left behind.
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /tmp
printf '%s\n' root:x:0:0::/tmp:/bin/sh nobody:x:65534:65534::/results:/bin/sh >/etc/passwd
# Debian's own level, 3, forbids an ordinary user to record at all.
echo 2 >/proc/sys/kernel/perf_event_paranoid
mkdir -m 777 /results
sh -e /setup || poweroff -f

for script in /cases/*; do
    for user in root nobody; do
        echo "$(cut -d ' ' -f 1 /proc/uptime) s: ${script##*/} as $user"
        mkdir -m 777 "/results/${script##*/}.$user"
        cd "/results/${script##*/}.$user" || poweroff -f
        su "$user" -c "sh $script" </dev/null >stdout 2>stderr
        echo $? >status
    done
done

cd /results || poweroff -f
{ uname -m; uname -r; nproc; } >machine
tar c machine ./*/status ./*/stdout ./*/stderr ./*/*.json.gz | gzip | uuencode -m results
poweroff -f
