/* The chained CNI plugin. The container runtime runs it for every pod, on a host that may have no Python.
 *
 * A pod is Moorline's if the driver left a marker for it or its annotation says so. Any other pod passes through
 * without the driver. For Moorline's, the call goes to the driver's socket, and fails if the driver does not answer.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

enum { MAX_INPUT = 4 << 20, MAX_ID = 128, MAX_PATH = 4096, DRIVER_SECONDS = 120 };
enum { BAD_ENVIRONMENT = 4, BAD_JSON = 6, BAD_CONFIG = 7, TRY_LATER = 11, REFUSED = 100 };

/* Part of the input. `at` is NULL for a part that is absent. */
typedef struct { const char *at, *end; } span;

static span version = {0};

static void fail(int code, const char *message, const char *details) {
  if (version.at) printf("{\"cniVersion\":%.*s,", (int)(version.end - version.at), version.at);
  else printf("{\"cniVersion\":\"1.0.0\",");
  printf("\"code\":%d,\"msg\":\"moorline: %s", code, message);
  for (const unsigned char *c = (const unsigned char *)details; *c; c++) {
    if (*c == '"' || *c == '\\') putchar('\\');
    putchar(*c < ' ' || *c > '~' ? ' ' : *c);
  }
  printf("\"}\n");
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
  if (at >= end || *at != '}') fail(BAD_JSON, "the config is not JSON", "");
  return found;
}

/* Copies a string that has no escapes. Anything else comes out empty. */
static void copy_text(span text, char *into, size_t room) {
  size_t length = text.at && *text.at == '"' ? (size_t)(text.end - text.at) - 2 : 0;
  if (length >= room || (length && memchr(text.at + 1, '\\', length))) length = 0;
  if (length) memcpy(into, text.at + 1, length);
  into[length] = 0;
}

static const char *variable(const char *name) {
  const char *value = getenv(name);
  return value ? value : "";
}

/* Whether the driver has a file for this id. An id that could name some other path has none. */
static int marked(const char *state, const char *folder, const char *id, size_t length) {
  char path[MAX_PATH + MAX_ID + 32];
  const char *plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
  if (!length || length > MAX_ID || *id == '.' || strspn(id, plain) < length) return 0;
  snprintf(path, sizeof path, "%s/%s/%.*s", state, folder, (int)length, id);
  return !access(path, F_OK) || errno != ENOENT;
}

static int pod_is_marked(const char *state) {
  static const char key[] = "K8S_POD_UID=";
  for (const char *at = variable("CNI_ARGS"); *at; at += strcspn(at, ";"), at += *at == ';')
    if (!strncmp(at, key, sizeof key - 1)) return marked(state, "pods", at + sizeof key - 1, strcspn(at, ";") - (sizeof key - 1));
  return 0;
}

/* Sends fields that each end in a NUL. The driver answers "ok", or says what is wrong. */
static void ask_driver(const char *state, const char *expected) {
  static char answer[4096];
  const char *fields[] = {variable("CNI_COMMAND"), variable("CNI_CONTAINERID"), variable("CNI_NETNS"), variable("CNI_ARGS"), expected};
  struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "cni.sock"}; /* relative: the whole path may not fit */
  struct timeval patience = {.tv_sec = DRIVER_SECONDS};
  int driver = socket(AF_UNIX, SOCK_STREAM, 0);
  setsockopt(driver, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(driver, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  if (chdir(state) || connect(driver, (struct sockaddr *)&address, sizeof address))
    fail(TRY_LATER, "the pod needs the node driver, which is not running", "");
  for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
    if (send(driver, fields[i], strlen(fields[i]) + 1, MSG_NOSIGNAL) < 0) fail(TRY_LATER, "cannot ask the node driver: ", strerror(errno));
  shutdown(driver, SHUT_WR);
  size_t length = 0;
  for (ssize_t got; length < sizeof answer - 1 && (got = read(driver, answer + length, sizeof answer - 1 - length)) > 0;) length += (size_t)got;
  if (!length) fail(TRY_LATER, "the node driver did not answer", "");
  if (strcmp(answer, "ok")) fail(REFUSED, "", answer);
}

int main(void) {
  static char input[MAX_INPUT], state[MAX_PATH], expected[1024];
  const char *command = variable("CNI_COMMAND"), *sandbox = variable("CNI_CONTAINERID");
  if (!strcmp(command, "VERSION"))
    return puts("{\"cniVersion\":\"1.0.0\",\"supportedVersions\":[\"0.3.0\",\"0.3.1\",\"0.4.0\",\"1.0.0\",\"1.1.0\"]}") < 0;
  if (!strcmp(command, "GC") || !strcmp(command, "STATUS")) return 0;
  int adding = !strcmp(command, "ADD");
  if (!adding && strcmp(command, "DEL") && strcmp(command, "CHECK")) fail(BAD_ENVIRONMENT, "unknown CNI_COMMAND ", command);

  size_t length = fread(input, 1, sizeof input, stdin);
  span config = {past_space(input, input + length), input + length};
  if (length == sizeof input || config.at == config.end || *config.at != '{') fail(BAD_JSON, "the config is not a JSON object below 4 MiB", "");
  version = member(config, "cniVersion");
  copy_text(member(config, "stateDir"), state, sizeof state);
  if (*state != '/') fail(BAD_CONFIG, "stateDir must be an absolute path", "");

  if (!adding) {
    if (marked(state, "sandboxes", sandbox, strlen(sandbox))) ask_driver(state, "");
    return 0;
  }
  span annotations = member(member(config, "runtimeConfig"), "io.kubernetes.cri.pod-annotations");
  span mark = member(annotations, "moorline.dev/interfaces"), previous = member(config, "prevResult");
  if (!previous.at) fail(BAD_CONFIG, "this plugin must come after the primary one in a list", "");
  copy_text(mark, expected, sizeof expected);
  if (mark.at || pod_is_marked(state)) ask_driver(state, expected);
  return printf("%.*s\n", (int)(previous.end - previous.at), previous.at) < 0;
}
