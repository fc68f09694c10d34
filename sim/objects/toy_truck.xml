<mujoco model="toy_truck">
  <default>
    <default class="toy_truck_black"><geom rgba="0.1 0.1 0.11 1"/></default>
    <default class="toy_truck_red"><geom rgba="0.8 0.13 0.11 1"/></default>
    <default class="toy_truck_white"><geom rgba="0.93 0.92 0.88 1"/></default>
    <default class="toy_truck_yellow"><geom rgba="0.95 0.78 0.12 1"/></default>
    <default class="toy_truck_blue"><geom rgba="0.14 0.32 0.78 1"/></default>
  </default>
  <worldbody>
    <body name="toy_truck">
      <!-- Chassis, cab and bonnet -->
      <geom class="toy_truck_black" type="box" pos="0 0 0.075" size="0.235 0.085 0.02"/>
      <geom class="toy_truck_red" type="box" pos="0.085 0 0.175" size="0.06 0.1 0.09"/>
      <geom class="toy_truck_red" type="box" pos="0.19 0 0.13" size="0.05 0.09 0.042"/>
      <!-- Windscreen and side windows -->
      <geom class="toy_truck_white" type="box" pos="0.142 0 0.218" size="0.01 0.08 0.03"/>
      <geom class="toy_truck_white" type="box" pos="0.09 0 0.218" size="0.038 0.106 0.03"/>
      <!-- Wheels and hubs -->
      <geom class="toy_truck_black" type="cylinder" fromto="0.16 -0.125 0.055 0.16 0.125 0.055" size="0.055"/>
      <geom class="toy_truck_black" type="cylinder" fromto="-0.14 -0.125 0.055 -0.14 0.125 0.055" size="0.055"/>
      <geom class="toy_truck_yellow" type="cylinder" fromto="0.16 -0.131 0.055 0.16 0.131 0.055" size="0.024"/>
      <geom class="toy_truck_white" type="cylinder" fromto="-0.14 -0.131 0.055 -0.14 0.131 0.055" size="0.024"/>
      <!-- Bed and its load -->
      <geom class="toy_truck_yellow" type="box" pos="-0.115 0 0.15" size="0.125 0.11 0.058"/>
      <geom class="toy_truck_blue" type="box" pos="-0.16 0.045 0.25" size="0.05 0.045 0.05" euler="0 0 15"/>
      <geom class="toy_truck_red" type="cylinder" fromto="-0.05 -0.05 0.2 -0.05 -0.05 0.28" size="0.04"/>
      <!-- Bumper, odd headlamps, beacon and exhaust stack -->
      <geom class="toy_truck_white" type="box" pos="0.245 0 0.075" size="0.013 0.105 0.014"/>
      <geom class="toy_truck_yellow" type="cylinder" fromto="0.23 0.055 0.14 0.25 0.055 0.14" size="0.022"/>
      <geom class="toy_truck_blue" type="box" pos="0.24 -0.05 0.14" size="0.01 0.025 0.016"/>
      <geom class="toy_truck_blue" type="cylinder" fromto="0.1 -0.055 0.26 0.1 -0.055 0.3" size="0.02"/>
      <geom class="toy_truck_black" type="cylinder" fromto="0.035 0.118 0.1 0.035 0.118 0.32" size="0.014"/>
      <!-- Panels on the right, left and tailgate -->
      <geom class="toy_truck_blue" type="box" pos="-0.17 -0.108 0.165" size="0.04 0.01 0.025"/>
      <geom class="toy_truck_red" type="cylinder" fromto="-0.07 0.1 0.16 -0.07 0.118 0.16" size="0.03"/>
      <geom class="toy_truck_red" type="box" pos="-0.238 -0.055 0.15" size="0.01 0.032 0.02"/>
    </body>
  </worldbody>
</mujoco>
