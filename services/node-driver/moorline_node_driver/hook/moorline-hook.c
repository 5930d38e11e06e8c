/* The createRuntime hook. The container runtime runs it for each container that lists a network claim, on a host that
 * may have no Python, with the container's OCI state on stdin. The container starts only if it exits 0.
 *
 * usage: moorline-hook STATE_DIR CLAIM_UID
 *
 * It passes at once if the driver has confirmed the sandbox's interfaces. Otherwise it asks the driver to finish them.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { MAX_INPUT = 4 << 20, MAX_ID = 128, RESTART_SECONDS = 20, ANSWER_SECONDS = 60, RETRY_MICROSECONDS = 100000 };

/* Part of the input. `at` is NULL for a part that is absent. */
typedef struct { const char *at, *end; } span;

static void fail(const char *message, const char *details) {
  fprintf(stderr, "moorline: %s%s\n", message, details);
  exit(1);
}

static const char *past_space(const char *at, const char *end) {
  while (at < end && (*at == ' ' || *at == '\t' || *at == '\n' || *at == '\r')) at++;
  return at;
}

/* The end of the JSON value that starts at `at`, or NULL if it has none. It only balances quotes and brackets. */
static const char *past_value(const char *at, const char *end) {
  const char *start = at;
  for (long depth = 0; at < end; at++) {
    if (*at == '"') {
      for (at++; at < end && *at != '"'; at++)
        if (*at == '\\' && at + 1 < end) at++;
      if (at == end) return NULL;
      if (!depth) return at + 1;
    } else if (*at == '{' || *at == '[') {
      depth++;
    } else if (*at == '}' || *at == ']' || (*at == ',' && !depth)) {
      if (!depth) return at > start ? at : NULL;
      if (!--depth) return at + 1;
    }
  }
  return NULL;
}

/* The value of one key of an object. An object that is not well formed ends the program. */
static span member(span object, const char *key) {
  span found = {0};
  if (!object.at || *object.at != '{') return found;
  const char *end = object.end, *at = past_space(object.at + 1, end);
  while (at < end && *at != '}') {
    const char *name = at, *name_end = *at == '"' ? past_value(at, end) : NULL;
    if (!name_end || (at = past_space(name_end, end)) == end || *at != ':') break;
    const char *value = past_space(at + 1, end), *value_end = past_value(value, end);
    if (!value_end) break;
    if ((size_t)(name_end - name) == strlen(key) + 2 && !memcmp(name + 1, key, strlen(key))) found = (span){value, value_end};
    at = past_space(value_end, end);
    if (at < end && *at == ',') at = past_space(at + 1, end);
  }
  if (at >= end || *at != '}') fail("the container's state is not JSON", "");
  return found;
}

/* Copies a string that has no escapes. Anything else comes out empty. */
static void copy_text(span text, char *into, size_t room) {
  size_t length = text.at && *text.at == '"' ? (size_t)(text.end - text.at) - 2 : 0;
  if (length >= room || (length && memchr(text.at + 1, '\\', length))) length = 0;
  if (length) memcpy(into, text.at + 1, length);
  into[length] = 0;
}

/* Reads the id of the container's sandbox, as CRI-O or containerd annotates it. Returns the container's process. */
static long read_state(char *id, size_t room) {
  static char input[MAX_INPUT];
  size_t length = fread(input, 1, sizeof input, stdin);
  span state = {past_space(input, input + length), input + length};
  if (length == sizeof input || state.at == state.end) fail("the container's state is empty, or has 4 MiB or more", "");
  span annotations = member(state, "annotations");
  span found = member(annotations, "io.kubernetes.cri-o.SandboxID");
  copy_text(found.at ? found : member(annotations, "io.kubernetes.cri.sandbox-id"), id, room);
  const char *plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
  if (!*id || id[strspn(id, plain)]) fail("the container runtime does not name the container's sandbox", "");
  span pid = member(state, "pid");
  return pid.at ? strtol(pid.at, NULL, 10) : 0;
}

/* The inode number of a process's network namespace, or 0. */
static unsigned long long netns_of(long pid) {
  char path[64];
  struct stat netns;
  snprintf(path, sizeof path, "/proc/%ld/ns/net", pid);
  return stat(path, &netns) ? 0 : netns.st_ino;
}

/* Leaves the driver's "ok" or its objection in `answer`, which stays empty if the driver is not there. */
static void ask_driver(const char *question, char *answer, size_t room) {
  struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "hook.sock"}; /* relative: the whole path may not fit */
  struct timeval patience = {.tv_sec = ANSWER_SECONDS};
  int driver = socket(AF_UNIX, SOCK_STREAM, 0);
  setsockopt(driver, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(driver, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  size_t length = 0;
  if (!connect(driver, (struct sockaddr *)&address, sizeof address) && send(driver, question, strlen(question), MSG_NOSIGNAL) > 0) {
    shutdown(driver, SHUT_WR);
    for (ssize_t got; length < room - 1 && (got = read(driver, answer + length, room - 1 - length)) > 0;) length += (size_t)got;
  }
  answer[length] = 0;
  close(driver);
}

/* Obeys an answer "stop PID REASON" if that process is in the container's network namespace. Returns the reason. */
static const char *stop_sandbox(const char *answer, long container) {
  long sandbox = 0;
  int reason = 0;
  if (sscanf(answer, "stop %ld %n", &sandbox, &reason) != 1) return answer;
  unsigned long long netns = netns_of(sandbox);
  if (sandbox > 1 && netns && netns == netns_of(container) && netns != netns_of(getpid())) kill((pid_t)sandbox, SIGKILL);
  return answer + reason;
}

static time_t seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec;
}

int main(int count, char **arguments) {
  static char id[MAX_ID + 1], marker[MAX_ID + 16], question[3 * MAX_ID], answer[4096];
  if (count != 3) fail("usage: moorline-hook STATE_DIR CLAIM_UID", "");
  long pid = read_state(id, sizeof id);
  snprintf(question, sizeof question, "%s %llu %s", id, netns_of(pid), arguments[2]);
  if (chdir(arguments[1])) fail("cannot enter the node driver's state folder: ", strerror(errno));
  snprintf(marker, sizeof marker, "confirmed/%s", id);
  /* A driver that is being restarted is waited for, since a pod with restartPolicy Never gets no second try. */
  for (time_t deadline = seconds_now() + RESTART_SECONDS; seconds_now() < deadline; usleep(RETRY_MICROSECONDS)) {
    if (!access(marker, F_OK)) return 0;
    ask_driver(question, answer, sizeof answer);
    if (!strcmp(answer, "ok")) return 0;
    if (*answer) fail("", stop_sandbox(answer, pid));
  }
  fail("the pod's interfaces need the node driver, which is not running or does not answer", "");
}
