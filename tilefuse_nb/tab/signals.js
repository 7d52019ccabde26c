// Pyodide's interrupt buffer, whose element 0 it reads every few instructions for the number of a signal.
//
// The page would write there, but sharing memory takes headers that a static host does not send. So the element is
// computed. A busy worker gets no messages, yet it can try to read a blob, and the page says Stop by revoking that.
(() => {
  const [SIGINT, SIGALRM] = [2, 14];
  const LOOK_EVERY = 200; // milliseconds
  const channel = new BroadcastChannel("tilefuse-stop"); // site.js listens
  let [deadline, nextLook, session, url] = [Infinity, Infinity, "", ""];

  /** @param {string | undefined} asking the session whose cell runs, or nothing between cells */
  function listen(asking) {
    URL.revokeObjectURL(url);
    nextLook = asking ? performance.now() + LOOK_EVERY : Infinity;
    if (!asking) return;
    [session, url] = [asking, URL.createObjectURL(new Blob())];
    channel.postMessage({ session, url });
  }

  function isRevoked() {
    const request = new XMLHttpRequest();
    try {
      request.open("GET", url, false);
      request.send();
      return false;
    } catch {
      return true;
    }
  }

  return {
    listen,
    /** @param {number | undefined} milliseconds */
    alarm: (milliseconds) => void (deadline = performance.now() + (milliseconds ?? Infinity)),
    set 0(_handled) {},
    get 0() {
      const now = performance.now();
      if (now > deadline) {
        deadline = Infinity;
        return SIGALRM;
      }
      if (now < nextLook) return 0;
      nextLook = now + LOOK_EVERY;
      if (!isRevoked()) return 0;
      listen(session); // the cell may go on, as after a sweep
      return SIGINT;
    },
  };
})();
