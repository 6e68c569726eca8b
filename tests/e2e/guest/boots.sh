#!/bin/bash
# The boots of scripts/test-guest, and which tests each runs.

# The longest first, since two run at a time.
# shellcheck disable=SC2034
boots=(containers-6.1 systemd-6.1 systemd-6.12 oom-6.1 oom-6.12 tracing-6.1 tracing-6.12 agent-6.1 agent-6.12
  package-6.1)
# shellcheck disable=SC2034
default_boots=(systemd-6.12 oom-6.1 package-6.1 tracing-6.1 tracing-6.12 agent-6.1 agent-6.12)

joined() {
  local IFS=:
  echo "$*"
}

# One test for each thing that differs between kernels: the verifier, the layout of kernel
# structures, uprobes, the inheritance of perf events, and overlayfs.
tracing_filter() {
  local kernel=$1 extent=$2
  local wanted=(
    Heap.CountsEachEntryPointOfGlibcOnce
    Heap.ThirtyThreadsFreeEachOthersBlocks
    'Source/Mappings.AgreeWithProc/*'
    Source/Mappings.FollowSystemVSegments/syscalls
    Stacks/EachSource.NamesTextThatWasMoved/probes
    Stacks.ReachMainThroughAwkwardFrames
    Plugins.AtOneAddressEachHaveTheirOwnLeak
    'Overlay/Container.IsNamedByCaptureAfterItsRootIsGone/musl'
    Children.AnExecRetiresTheOldHeap
    Children.StayTracedWhileTheirRelativesExit
    Children.WithAReusedPidAreKeptApart
    Attach.BeforeTheMainThreadExits
    Attach.BeforeAnotherThreadExecs
    Survival.ASeccompAllowlist
    DataMapping.InChildrenLeavesTheParentExact
    CopiedCode.MovedOntoAnonymousMemoryRuns
    'NewAllocator.*'
    'Each/Allocator.*/glibc_shared'
    'By/Recorder.FollowsADaemon*'
    'OutOfReach.APluginsOwnAllocator*'
  )
  [[ $extent == quick ]] || wanted=('*')
  local unwanted=('Valgrind.*' Runtimes.Java 'Runtimes.Node*') # too slow
  # Before 6.12 a grandchild can lose its probes until the tracer has heard of its parent.
  [[ $kernel != 6.1 ]] || unwanted+=(Children.AreCompleteFromTheirFirstAllocationInAStorm)
  echo "$(joined "${wanted[@]}")-$(joined "${unwanted[@]}")"
}

# ptrace, the restarting of calls, seccomp filters, and uprobes on a memfd.
attach_filter() {
  [[ $1 == quick ]] || { echo '*' && return; }
  joined 'PlainCapture.*Container*' BlockedCalls.GoOnUnderIgnoredSignals Attach.TakesOverFromTheAgentsProbes
}

# Both kernels run the tests of the whole machine, of mounts and of CPUs. They share the others.
systemd_filter() {
  local older='*Swapped*:*Socket*'
  if [[ $1 == 6.1 ]]; then echo "*WholeMachine:*Unmounted*:*LateCpu*:$older"; else echo "-$older"; fi
}

# The arguments of tests/e2e/guest/boot, one on a line, for a boot and "quick" or "all".
arguments_of() {
  local kernel=${1#*-} extent=$2
  local arguments=(--kernel "$kernel")
  [[ $kernel == 6.1 ]] || arguments+=(--preempt full)
  [[ $extent == quick ]] || arguments+=(--timeout 3600)
  case $1 in
    tracing-*)
      # shellcheck disable=SC2016
      arguments+=(-- sh -c 'tracing_tests --gtest_filter="$1" && attach_tests --gtest_filter="$2"' sh
        "$(tracing_filter "$kernel" "$extent")" "$(attach_filter "$extent")")
      ;;
    agent-*)
      arguments+=(-- agent_tests)
      [[ $extent == all ]] || arguments+=("--gtest_filter=Quick*")
      ;;
    systemd-*)
      arguments+=(--systemd --swap 512M -- systemd_tests)
      [[ $extent == all ]] || arguments+=("--gtest_filter=$(systemd_filter "$kernel")")
      ;;
    package-*) arguments+=(--systemd --share /var/lib/dpkg -- dpkg_tests) ;;
    containers-*) arguments+=(--memory 4G --timeout 1800 -- containers_tests) ;;
    oom-*) arguments+=(--memory 512M -- oom_tests) ;;
  esac
  printf '%s\n' "${arguments[@]}"
}
