/-! The forms of `specs/kir.md`: symbols, strings and lists. -/

namespace Kina

inductive Sexp where
  | atom (text : String)
  /-- Escapes are kept as written. -/
  | str (text : String)
  | list (items : List Sexp)
  deriving Inhabited

namespace Sexp

private inductive Mode where
  | between | symbol | string | escape | comment

private structure State where
  mode : Mode := .between
  text : String := ""
  /-- The items of the innermost open list, last first, and then those of the lists around it. -/
  items : List Sexp := []
  outer : List (List Sexp) := []
  balanced : Bool := true

private def begin (s : State) : Char → State
  | '(' => { s with items := [], outer := s.items :: s.outer }
  | ')' =>
    match s.outer with
    | items :: outer => { s with items := .list s.items.reverse :: items, outer }
    | [] => { s with balanced := false }
  | '"' => { s with mode := .string, text := "" }
  | ';' => { s with mode := .comment }
  | c => if c.isWhitespace then s else { s with mode := .symbol, text := c.toString }

private def feed (s : State) (c : Char) : State :=
  match s.mode with
  | .between => begin s c
  | .symbol =>
    if c.isWhitespace || c == '(' || c == ')' || c == '"' || c == ';' then
      begin { s with mode := .between, items := .atom s.text :: s.items } c
    else { s with text := s.text.push c }
  | .string =>
    if c == '"' then { s with mode := .between, items := .str s.text :: s.items }
    else { s with mode := if c == '\\' then .escape else .string, text := s.text.push c }
  | .escape => { s with mode := .string, text := s.text.push c }
  | .comment => if c == '\n' then { s with mode := .between } else s

def parse (text : String) : Except String (List Sexp) :=
  match feed (text.foldl feed {}) '\n' with
  | { mode := .between, items, outer := [], balanced := true, .. } => .ok items.reverse
  | _ => .error "a list or a string is not closed, or a `)` closes nothing"

end Sexp
end Kina
