// Steps through the stories of a page. Every state is already in the page; this shows one of them.

/**
 * @typedef {object} Stepper
 * @property {(by: number) => void} move Goes that many steps on, and stops at the ends.
 * @property {HTMLElement} story
 * @property {HTMLElement} controls
 */

/** @type {Record<string, number>} */
const MOVES_ANYWHERE = { ArrowLeft: -1, ArrowRight: 1 };
/**
 * These scroll the page, unless a story's steps have the focus.
 * @type {Record<string, number>}
 */
const MOVES_IN_A_STORY = { ArrowUp: -1, ArrowDown: 1, Home: -Infinity, End: Infinity };

/**
 * @param {ParentNode} parent
 * @param {string} selector
 * @returns {HTMLElement[]}
 */
function all(parent, selector) {
  return Array.from(parent.querySelectorAll(selector));
}

/**
 * @param {HTMLElement} story
 * @returns {Stepper}
 */
function stepper(story) {
  const steps = all(story, ".step");
  const states = all(story, ".state");
  const [counter] = all(story, "output");
  const [controls] = all(story, ".controls");
  const [panel] = all(story, ".states");
  // The flow is marked for the page's first story.
  const written = story === document.querySelector(".story") ? all(document, ".flow .told") : [];
  let current = 0;

  /** @param {number} wanted */
  function show(wanted) {
    current = Math.max(0, Math.min(steps.length - 1, wanted));
    steps.forEach((step, nth) => (step.ariaCurrent = nth === current ? "step" : null));
    states.forEach((state, nth) => (state.hidden = nth !== current));
    counter.textContent = `After step ${current + 1} of ${steps.length}`;
    const line = steps[current]?.dataset.line;
    written.forEach((step) => step.classList.toggle("current", step.dataset.line === line));
    revealChange();
  }

  // Only the panel scrolls. `scrollIntoView` would move the page too.
  function revealChange() {
    const change = states[current]?.querySelector(".changed")?.getBoundingClientRect();
    const box = panel.getBoundingClientRect();
    if (change && (change.top < box.top || change.bottom > box.bottom)) {
      panel.scrollTop += change.top - box.top - Math.max(0, (box.height - change.height) / 3);
    }
  }

  /** @param {number} by */
  function move(by) {
    show(current + by);
    steps[current]?.scrollIntoView({ block: "nearest" });
    touched = { story, scrollY };
  }

  steps.forEach((step, nth) => step.addEventListener("click", () => show(nth)));
  for (const button of all(story, "button")) {
    button.addEventListener("click", () => move(Number(button.dataset.by)));
  }
  (story.closest("details") ?? story).addEventListener("click", () => {
    touched = { story, scrollY };
    offerControls();
  });
  show(0);
  return { move, story, controls };
}

/**
 * The story that was last opened, clicked or stepped, and how far the page was scrolled then.
 * @type {{ story: HTMLElement, scrollY: number } | undefined}
 */
let touched;
const steppers = all(document, ".story").map(stepper);

/**
 * How much of the window's height a story's steps fill. It is negative by its distance if it is out of view.
 * @param {Stepper} stepper
 */
function shownHeight({ story }) {
  const { top, bottom } = all(story, ".stage")[0].getBoundingClientRect();
  return Math.min(bottom, innerHeight) - Math.max(top, 0);
}

/**
 * The story in view, if any. The one last touched stays so until the reader scrolls away.
 * @returns {Stepper | undefined}
 */
function inView() {
  const open = steppers.filter(({ story }) => !story.closest("details:not([open])"));
  const kept = open.find(({ story }) => story === touched?.story && Math.abs(scrollY - touched.scrollY) < 100);
  const shown = open.filter((stepper) => shownHeight(stepper) > 0);
  return kept ?? shown.sort((a, b) => shownHeight(b) - shownHeight(a))[0];
}

function offerControls() {
  const chosen = inView();
  steppers.forEach((stepper) => (stepper.controls.hidden = stepper !== chosen));
}

offerControls();
for (const type of ["scroll", "resize", "toggle"]) {
  addEventListener(type, offerControls, { capture: true });
}

document.addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey || target.matches(".scroll")) {
    return;
  }
  const by = MOVES_ANYWHERE[event.key] ?? (target.matches(".steps") ? MOVES_IN_A_STORY[event.key] : undefined);
  const chosen = inView();
  if (by !== undefined && chosen) {
    event.preventDefault();
    chosen.move(by);
  }
});
